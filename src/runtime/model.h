#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/batch.h"
#include "data/schema.h"
#include "graph/network.h"
#include "runtime/device.h"
#include "runtime/failure.h"

namespace rtrain {

// The data keys as the network sees them. Keys that hold strings are left out.
Specs specs_of(const Schema& schema);

// What the column's first label outside the vocabulary is, and where.
std::optional<std::string> find_invalid_label(const Batch& batch, const std::string& key, const Spec& spec);

// Everything besides the batch and the parameters that a run of the graph depends on.
struct Pass {
  bool training = false;
  int64_t epoch = 0;
  int64_t step = 0;
  // The seed of the random streams.
  uint64_t key = 0;
  Observer* observer = nullptr;
};

// A network on a device, fed with host batches.
class Model {
 public:
  Model(const Options& root, Specs specs, Device device);

  Network& network() { return network_; }
  const Network& network() const { return network_; }
  const Specs& specs() const { return specs_; }
  const Device& device() const { return device_; }
  // Replaces the device's CUDA graphs, for tests on the CPU.
  void use_graphs(std::shared_ptr<StackGraphs> graphs) { graphs_ = std::move(graphs); }

  // Refuses invalid labels in the keys that the plan reads.
  Results run(const Plan& plan, const Batch& batch, Context& context) const;

  // What training minimises, given each loss's count in the whole step as float64 on the host or on the device.
  // Undefined if it depends on no parameter.
  at::Tensor objective(const std::vector<LossValue>& losses, const at::Tensor& counts) const;

  using Work = std::function<void(const Batch& part, Context& context)>;
  // Does `work` on the batch. With `may_split`, a part that runs out of memory is done in halves instead, in order,
  // so `work` must leave no trace when it throws.
  std::optional<Failure> attempt_in_parts(const Batch& batch, const Pass& pass, bool may_split, const Work& work) const;

 private:
  Specs specs_;
  Device device_;
  Network network_;
  std::shared_ptr<StackGraphs> graphs_;
};

}  // namespace rtrain
