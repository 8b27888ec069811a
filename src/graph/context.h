#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/rng.h"
#include "ops/layout.h"

namespace rtrain {

class Module;
class StackGraphs;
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

  // Notices that depend on float32 numbers on the device. They are made once those have arrived, so nothing waits.
  struct LateNotices {
    at::Tensor numbers;
    std::function<std::vector<Notice>(const std::vector<double>&)> make;
  };

  // The node that the plan is running, and for each of its outputs whether anything reads it.
  struct Turn {
    const Module* node = nullptr;
    std::vector<bool> is_read;
  };

  // A mask's key is `key` plus, if it is not null, the number on the device that `offset` points to.
  struct DropoutKey {
    uint64_t key;
    const uint64_t* offset;
  };

  bool training = false;
  int64_t global_step = 0;
  // The type of activations. Norms and losses compute in float32 whatever it is.
  at::ScalarType compute_type = at::kFloat;
  // For draws on the host.
  Rng rng{0};
  // Each dropout takes the next key, so putting a copy back repeats the masks.
  Rng dropout_keys{0};
  // While a stack is being recorded: the places on the device to which each replay writes the keys.
  std::span<const uint64_t> dropout_key_table;
  size_t dropout_keys_taken = 0;
  Observer* observer = nullptr;
  // Null unless CUDA graphs are on.
  StackGraphs* graphs = nullptr;
  // With `gradient_checkpointing`, see run_layer.
  bool recomputes_layers = false;
  // The batch is a window of a longer recording, so an alignment need not reach the end of its target.
  bool recording_goes_on = false;
  Turn turn;
  // While a stack runs on a filled-up batch: float32 [rows, 1], 1 for the batch's own rows and 0 for the fillers.
  at::Tensor real_rows;

  std::vector<BufferUpdate> buffer_updates;
  std::vector<Notice> notices;
  std::vector<LateNotices> late_notices;

  // The parameter in `compute_type`; see Parameter::cast.
  at::Tensor weight(const Parameter& parameter) const;

  DropoutKey next_dropout_key();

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
};

}  // namespace rtrain
