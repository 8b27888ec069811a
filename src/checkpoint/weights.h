#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/value.h"
#include "checkpoint/preload.h"
#include "graph/network.h"

// Parameters from files, and for them.
namespace rtrain {

struct Checkpoint {
  static Checkpoint read(const Path& file);

  // The dict under `key`; safetensors have no keys.
  const Value& tensors(const std::optional<std::string>& key = "model") const;
  // `epoch` or `step`; 0 if the file has none.
  int64_t number(const std::string& key) const;

  Path file;
  Value content;
};

// By name, aliases included. On the CPU it shares the parameters' memory.
Value state_dict(const std::vector<NamedParameter>& parameters);

// Overwrites the parameters that `tensors` has, and gives their names. `source` is for messages.
std::set<std::string> assign_weights(const std::vector<NamedParameter>& parameters, const Value& tensors,
                                     const std::string& source);

// Loads `checkpoint`, if there is one, and then the preloads; a `required` parameter that is due from one of them and
// comes from none is an InputError. Gives the names that came from a file, each with whether an `always` entry gave it.
std::map<std::string, bool> load_weights(const std::vector<NamedParameter>& parameters, const Checkpoint* checkpoint,
                                         const std::vector<Preload>& preloads,
                                         const std::vector<NamedParameter>& required);

}  // namespace rtrain
