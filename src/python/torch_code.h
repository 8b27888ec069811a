#pragma once

#include <optional>
#include <string>
#include <vector>

#include "python/interpreter.h"
#include "rtrain/network.h"

namespace rtrain::python {

// Tensors cross without a copy. Both need the lock; the second throws an Error that starts with `what`.
py::object wrap(const at::Tensor& tensor);
at::Tensor unwrap(py::handle object, std::string_view what);

// The torch.nn.Module or the function that the option `module` names. Its parameters and buffers are rtrain's, and are
// put into it before each call.
class TorchCode final : public Module {
 public:
  TorchCode(const Options& options, NodeBuilder& build);

  const std::vector<Spec>& input_specs() const { return specs_; }
  bool is_packed() const { return is_packed_; }

  // Call it once, after the trial, in which a lazy module gets its sizes.
  void adopt_state();

  // Calls it with a tensor and the lengths for each input, and gives `use` the result while the lock is held.
  void call(const Inputs& inputs, Context& context, const std::function<void(py::handle result)>& use) const;

 private:
  class Submodule;

  // One place in the module where a parameter or buffer belongs.
  struct Slot {
    const Parameter* parameter;
    std::string name, key;
    SharedObject table;
    at::ScalarType type;
    // False for a buffer that is a constant, such as a mask of -inf.
    bool may_change;
    mutable at::Tensor bound{};
  };

  void bind_state(const Context& context, at::Device device) const;
  void note_changed_buffers(Context& context) const;

  std::vector<Spec> specs_;
  bool is_packed_;
  SharedObject code_;
  std::vector<Slot> slots_;
  // The mode and device that the module was last prepared for.
  mutable std::optional<std::pair<bool, at::Device>> prepared_;
};

}  // namespace rtrain::python
