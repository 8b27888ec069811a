#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "config/options.h"
#include "graph/context.h"
#include "graph/module.h"
#include "graph/node.h"
#include "graph/spec.h"

namespace rtrain {

struct NamedParameter {
  // The name in a checkpoint, and further ones for a shared matrix.
  std::string name;
  std::vector<std::string> aliases;
  // The node that it is part of, and the class of the module that directly holds it.
  std::string node;
  std::string module_class;
  Parameter* parameter = nullptr;
};

struct LossInfo {
  std::string name;
  double scale = 1;
  bool normalized = false;
  bool as_error = false;
  // As CTC does: a sequence can be too short for its target.
  bool needs_frames_for_labels = false;

  bool trains() const { return !as_error && scale != 0; }
};

// A number that a node or loss takes for granted of a value, such as its sample rate.
struct Assumption {
  // See Spec::origin.
  std::string origin;
  int64_t value = 0;
  // The key that says so.
  std::string where;
};

class Schedule;

// The nodes to run for some losses and values, in order. Valid as long as its Network.
class Plan {
 public:
  // The data keys that those nodes read.
  const std::set<std::string>& data_keys() const;
  // The names of the nodes that run, or whose parameters a running node borrows.
  const std::set<std::string>& nodes() const;

 private:
  friend class Network;
  std::shared_ptr<const Schedule> schedule_;
};

using NamedSequences = std::map<std::string, Sequences>;

struct Results {
  // In the order of Network::losses(); empty unless the plan has losses.
  std::vector<LossValue> losses;
  // Those that the plan asked for, floats as float32. A search comes with its named outputs, but for
  // `frames` and `confidences`.
  NamedSequences values;
};

// The model graph: the top-level keys `network`, `losses` and `blocks`, and those that change how nodes behave.
class Network {
 public:
  Network(const Options& root, Specs data, Registry& registry);
  ~Network();

  // Marks all of these keys as read, for a command that builds no network.
  static void skip_options(const Options& root);

  const std::vector<LossInfo>& losses() const;
  // Each parameter once, in a fixed order.
  const std::vector<NamedParameter>& parameters() const;
  bool has_lora() const;
  // The key `gradient_checkpointing`.
  bool recomputes_layers() const;
  // Of the node, named output or data key that the setting names; an unknown one is an InputError at the setting.
  Spec spec_of(const Setting& reference) const;
  // The searches that the plan runs, by name.
  std::map<std::string, Spec::Search> searches(const Plan& plan) const;
  // What the front ends expect of their samples.
  std::vector<Assumption> sample_rates() const;

  // Drops all values, and decides how each parameter is held on the device, by `weights_dtype` and by whether it will
  // be trained. `compute_type` is that of the activations.
  // For a conversion, the values stay on the CPU as the files have them.
  enum class Use { training, inference, conversion };
  void place(at::Device device, at::ScalarType compute_type, Use use);
  // That of the latest `place`.
  Use use() const;
  // Draws start values for the parameters that nothing has been loaded into. They depend only on `seed` and the name.
  // Nothing requires a gradient yet.
  void initialize_missing(uint64_t seed, bool only_low_rank = false);

  Plan plan(bool with_losses, const std::vector<std::string>& values) const;
  // `data` has the plan's keys: floats as float32, integers as int64. If a node throws, context.running() names it.
  Results run(const Plan& plan, const NamedSequences& data, Context& context) const;

  // A table of nodes, classes, inputs, shapes and parameter counts.
  std::string describe() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rtrain
