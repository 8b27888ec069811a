#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

#include "base/rng.h"
#include "ops/layout.h"

namespace rtrain {

class Module;
struct Parameter;

// Watches modules run: the profiler, and the search for the first inf or nan.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void enter(const std::string& path) = 0;
  // Not called when the module throws.
  virtual void leave(const std::string& path, const at::Tensor& result) = 0;
};

// The state of one run of the graph on one batch.
class Context {
 public:
  // A running statistic moves by `momentum` towards `target`. The engine does it, once the step has succeeded.
  struct BufferUpdate {
    at::Tensor buffer;
    at::Tensor target;
    double momentum;
  };

  // Something that users should hear of, about one sequence of the batch.
  struct Notice {
    int64_t sequence;
    std::string message;
  };

  bool training = false;
  int64_t global_step = 0;
  // The type of activations. Norms and losses compute in float32 whatever it is.
  at::ScalarType compute_type = at::kFloat;
  // For draws on the host. Dropout is keyed by LibTorch's generator, which the engine seeds for each step.
  Rng rng{0};
  Observer* observer = nullptr;

  std::vector<BufferUpdate> buffer_updates;
  std::vector<Notice> notices;

  // The parameter in `compute_type`, cast once a run; gradients flow to the float32 original.
  const at::Tensor& weight(const Parameter& parameter);

  // Runs `body`, which gives a Tensor or Sequences, as the work of `module`.
  template <typename Body>
  auto within(const Module& module, const Body& body) {
    enter(module);
    auto result = body();
    leave(result);
    return result;
  }

  // After an exception: the dotted path of the innermost module that was running, or "".
  std::string running() const;

  void enter(const Module& module);
  void leave(const at::Tensor& result);
  void leave(const Sequences& result) { leave(result.values); }

 private:
  std::vector<const Module*> running_;
  std::map<const Parameter*, at::Tensor> narrow_weights_;
};

}  // namespace rtrain
