#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "graph/context.h"
#include "graph/graph.h"
#include "graph/logits.h"
#include "graph/network.h"

namespace rtrain {

// The inside of a Plan: the part of a graph that some losses and values need.
class Schedule {
 public:
  Schedule(const Graph& graph, bool with_losses, const std::vector<std::string>& values);

  const std::set<std::string>& data_keys() const { return data_keys_; }
  const std::set<std::string>& nodes() const { return nodes_; }

  Results run(const NamedSequences& data, Context& context) const;

 private:
  struct Step {
    const Vertex* vertex;
    // Set on the two sides of a fused output layer, see logits.h.
    const LogitsSource* stops_at_hidden = nullptr;
    const LogitsSource* takes_hidden_of = nullptr;
    // For each output.
    std::vector<bool> is_read{};
    // What no later step needs.
    std::vector<const Edge*> releases{};
    // See Loss::compares_two_passes.
    std::shared_ptr<const Schedule> second_pass{};
  };

  // The value of each edge, while it is needed.
  using Live = std::vector<Sequences>;
  // What one run has to hand, and has found so far.
  struct Run {
    const NamedSequences& data;
    Live live;
    std::vector<LossValue> losses{};
  };

  // Computes the first input of a loss as that loss takes it.
  Schedule(const Graph& graph, const Step& loss);

  void want(const std::string& name);
  void plan(bool with_losses);
  // Gives how often each edge is read; being wanted counts too.
  std::vector<int> choose_steps(bool with_losses);
  void fuse_output_layers(const std::vector<int>& readers);
  void place_releases(std::vector<int> readers);
  Run run_all(const NamedSequences& data, Context& context) const;
  void run_steps(std::span<const Step> steps, Run& run, Context& context) const;
  // For the steps of one repetition of a block.
  void run_as_layer(std::span<const Step> steps, Run& run, Context& context) const;
  // `module` is the step's Node or Loss.
  template <typename Result, typename Class>
  static Result run_step(const Step& step, const Class& module, const Inputs& inputs, Context& context);

  const Graph& graph_;
  std::map<std::string, const Edge*> wanted_;
  std::vector<Step> steps_;
  std::set<std::string> data_keys_;
  std::set<std::string> nodes_;
};

}  // namespace rtrain
