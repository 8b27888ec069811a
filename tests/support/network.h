#pragma once

#include <ATen/core/Tensor.h>

#include <catch2/matchers/catch_matchers_templated.hpp>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "graph/network.h"

// Networks from config text, random inputs for them, and a matcher for their results.
namespace rtrain::test {

inline Spec dense(int64_t dim) { return {.frame_shape = {dim}}; }
inline Spec labels(int64_t classes) { return {.kind = Spec::Kind::integer, .classes = classes}; }

struct RandomSequences {
  Lengths lengths;
  int64_t dim = 3;
  uint64_t seed = 1;
};
// Standard normal floats [rows, dim].
Sequences random_sequences(const RandomSequences& wanted);
// int64 [rows], each from 0 to below `classes`.
Sequences random_labels(const Lengths& lengths, int64_t classes, uint64_t seed = 1);
// Sequence `index` of each key, as a batch of one.
NamedSequences select(const NamedSequences& batch, int64_t index);

// An allocated network on the CPU. Its parameters are all random, biases too, and require gradients.
class TestNetwork {
 public:
  // `config` is a whole config. `more_classes` adds to those of register_nn_classes.
  TestNetwork(const std::string& config, const Specs& data, const std::function<void(Registry&)>& more_classes = {});

  Network& operator*() const { return *network_; }
  Network* operator->() const { return network_.get(); }
  at::Tensor& parameter(const std::string& name) const;

  // The node `out` for the key `data`, in evaluation.
  Sequences run(const Sequences& data) const { return run({{"data", data}}, "out"); }
  Sequences run(const NamedSequences& data, const std::string& name, Context context = {}) const;
  std::vector<LossValue> losses(const NamedSequences& data, Context context = {}) const;

 private:
  std::shared_ptr<Network> network_;
};

// `nodes` is what stands under `network`, without indentation.
TestNetwork network(const std::string& nodes, const Specs& data = {{"data", dense(3)}});

// The same shape, and each element within tolerance * (1 + |expected|). Sequences must have the same lengths too.
class CloseTo final : public Catch::Matchers::MatcherGenericBase {
 public:
  explicit CloseTo(at::Tensor expected, double tolerance = 1e-5);
  explicit CloseTo(Sequences expected, double tolerance = 1e-5);

  bool match(const at::Tensor& actual) const;
  bool match(const Sequences& actual) const;
  std::string describe() const override;

 private:
  Sequences expected_;
  double tolerance_;
  mutable std::string mismatch_;
};

}  // namespace rtrain::test
