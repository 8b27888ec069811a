#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/value.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/load_checks.h"
#include "checkpoint/preload.h"
#include "graph/network.h"

// Loads a network's parameters from files, and collects them for saving.
namespace rtrain {

// The parameters that have values, by name, aliases included. On the CPU it shares the memory of those that are not
// packed. Trained parameters are float32; a frozen matrix may be bfloat16.
Value state_dict(const std::vector<NamedParameter>& parameters);

// Overwrites the parameters that `tensors` has, and gives their names. `source` is for messages.
std::set<std::string> assign_weights(const std::vector<NamedParameter>& parameters, const LazyTensors& tensors,
                                     const std::string& source);
inline std::set<std::string> assign_weights(const std::vector<NamedParameter>& parameters, const Value& dict,
                                            const std::string& source) {
  return assign_weights(parameters, as_lazy_tensors(dict), source);
}

struct LoadedWeights {
  // `once` is a checkpoint, or an entry that not every command reads.
  enum class Origin { once, always, base };

  bool has(const std::string& name, Origin origin) const {
    return origins.contains(name) && origins.at(name) == origin;
  }

  std::map<std::string, Origin> origins;
  // Of what the bases gave to matrices with a low-rank term. Empty if there are none.
  std::string base_fingerprint;
};

// Gives each parameter its values from the first preload that has it, or else from `checkpoint`, which may be null, or
// else from a base. It is an InputError if a preload or the checkpoint should have a `required` parameter and none
// does. Says what it takes from where, and what it leaves out or changes.
LoadedWeights load_weights(const std::vector<NamedParameter>& parameters, const Checkpoint* checkpoint,
                           const std::vector<Preload>& preloads, const std::vector<NamedParameter>& required,
                           const LoadPurpose& purpose = {});

}  // namespace rtrain
