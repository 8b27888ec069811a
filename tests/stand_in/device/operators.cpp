// Runs LibTorch's operators for the CUDA key with the CPU's kernels, and records what they would cost on a GPU.

#include <ATen/Context.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/library.h>

#include <algorithm>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "stand_in/device/costs.h"
#include "stand_in/device/cuda_only.h"
#include "stand_in/device/memory.h"
#include "stand_in/device/runtime.h"
#include "stand_in/emulator/addresses.h"
#include "stand_in/emulator/events.h"

namespace rtrain::stand_in {
namespace {

using emulator::Event;

struct Replacement {
  CudaOnly::Function function;
  CudaOnlyOptions options;
};

std::unordered_map<c10::OperatorName, Replacement>& replacements() {
  static std::unordered_map<c10::OperatorName, Replacement> by_name;
  return by_name;
}

// Puts `change(tensor)` in the place of each defined tensor in `value`.
template <typename Change>
void change_tensors(c10::IValue& value, const Change& change) {
  if (value.isTensor() && value.toTensor().defined()) {
    value = change(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    c10::impl::GenericList list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) {
      c10::IValue item = list.get(i);
      change_tensors(item, change);
      list.set(i, std::move(item));
    }
    value = list;
  }
}

// One call of an operator. It takes the arguments on top of the stack to the host, and the results back.
class Call {
 public:
  Call(const c10::OperatorHandle& op, torch::jit::Stack& stack) : op_(op), schema_(op.schema()), stack_(stack) {
    const auto found = replacements().find(op.operator_name());
    replacement_ = found != replacements().end() ? &found->second : nullptr;
  }

  void run() {
    subject_ = c10::toString(schema_.operator_name());
    const size_t count = schema_.arguments().size();
    for (size_t i = 0; i < count; ++i) {
      take_to_host(stack_[stack_.size() - count + i], schema_.arguments()[i]);
    }
    const Arguments arguments(schema_, torch::jit::last(stack_, count));
    if (is_never_deterministic(arguments)) {
      at::Context::alertNotDeterministic(schema_.name());
    }
    record_cost(replacement_ != nullptr ? Cost{.launches = replacement_->options.launches} : cost_of(arguments));
    compute(arguments);
    for (const Operand& operand : operands_) {
      if (operand.written) {
        follow_resize(operand.on_device, operand.view);
      }
    }
    for (size_t i = stack_.size() - schema_.returns().size(); i < stack_.size(); ++i) {
      change_tensors(stack_[i], [&](const at::Tensor& result) { return result_on_device(result); });
    }
  }

 private:
  struct Operand {
    at::Tensor on_device;
    at::Tensor view;
    bool written = false;
  };

  void take_to_host(c10::IValue& value, const c10::Argument& argument) {
    if (value.isDevice() && value.toDevice().is_cuda()) {
      use_device(value.toDevice().has_index() ? value.toDevice() : current_device());
      value = c10::Device(c10::kCPU);
    } else if (value.isNone() && argument.name() == "generator") {
      value = device_generator();
    }
    const bool in_list = value.isList();
    const bool written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    change_tensors(value, [&](const at::Tensor& tensor) {
      if (!in_list && emulator::log_is_wanted()) {
        subject_ += fmt::format(" {}[{}]", c10::toString(tensor.scalar_type()), fmt::join(tensor.sizes(), ","));
      }
      TORCH_CHECK(tensor.is_cuda() || may_be_on_host(argument, tensor.dim() == 0 && !in_list && !written),
                  "Expected all tensors to be on the same device, but ", schema_.name(), " got a CPU tensor as ",
                  argument.name());
      return tensor.is_cuda() ? view_for(tensor, written) : tensor;
    });
  }

  bool may_be_on_host(const c10::Argument& argument, bool is_number) const {
    if (replacement_ != nullptr) {
      return std::ranges::count(replacement_->options.host_arguments, argument.name()) > 0;
    }
    return is_number && (op_.hasTag(at::Tag::pointwise) || argument.name() == "value");
  }

  void use_device(c10::Device device) {
    TORCH_CHECK(device_.value_or(device) == device, "Expected all tensors to be on the same device, but ",
                schema_.name(), " got ", *device_, " and ", device);
    device_ = device;
  }

  // A tensor that is passed twice must stay one tensor.
  at::Tensor view_for(const at::Tensor& tensor, bool written) {
    use_device(tensor.device());
    for (Operand& operand : operands_) {
      if (operand.on_device.is_same(tensor)) {
        operand.written = operand.written || written;
        return operand.view;
      }
    }
    return operands_.emplace_back(Operand{tensor, host_view(tensor), written}).view;
  }

  void record_cost(Cost cost) const {
    const auto is_empty = [](const Operand& operand) { return !operand.written && operand.view.numel() == 0; };
    if (operands_.empty() || !std::ranges::all_of(operands_, is_empty)) {
      for (int64_t i = 0; i < cost.launches; ++i) {
        emulator::record(Event::launch, subject_);
      }
    }
    if (cost.waits) {
      wait_for_device(subject_);
    }
  }

  void compute(const Arguments& arguments) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    try {
      if (replacement_ != nullptr) {
        const Results results = replacement_->function(arguments);
        TORCH_INTERNAL_ASSERT(results.size() == schema_.returns().size(), schema_);
        torch::jit::drop(stack_, schema_.arguments().size());
        stack_.insert(stack_.end(), results.begin(), results.end());
      } else {
        op_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack_);
      }
    } catch (const c10::Error&) {
      // After a failure, the CPU's kernel has only stumbled over what a kernel left unwritten.
      report_device_failure();
      throw;
    }
  }

  at::Tensor result_on_device(const at::Tensor& result) {
    for (const Operand& operand : operands_) {
      if (operand.view.is_same(result)) {
        return operand.on_device;
      }
    }
    for (const Operand& operand : operands_) {
      if (operand.view.is_alias_of(result)) {
        return view_of_storage(operand.on_device.storage(), result);
      }
    }
    const at::Tensor on_device = view_of_storage(adopt(result.storage(), device_.value_or(current_device())), result);
    if (schema_.name().starts_with("aten::empty")) {
      fill_with_nan(result.storage());
    }
    return operands_.emplace_back(Operand{on_device, result}).on_device;
  }

  const c10::OperatorHandle& op_;
  const c10::FunctionSchema& schema_;
  torch::jit::Stack& stack_;
  const Replacement* replacement_;
  std::optional<c10::Device> device_;
  std::vector<Operand> operands_;
  // For the log: the operator, with the types and sizes of its tensors.
  std::string subject_;
};

void call_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) { Call(op, *stack).run(); }

// A table of pointers that a kernel is to follow comes as bytes or as 64-bit integers.
void reveal_uploaded_addresses(const at::Tensor& view) {
  if ((view.scalar_type() == at::kLong || view.scalar_type() == at::kByte) && view.is_contiguous()) {
    emulator::reveal_addresses({static_cast<std::byte*>(view.mutable_data_ptr()), view.nbytes()});
  }
}

void record_copy(const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  const std::string subject =
      fmt::format("aten::copy_ {} {} to {} {} [{}]", from.device().str(), c10::toString(from.scalar_type()),
                  to.device().str(), c10::toString(to.scalar_type()), fmt::join(to.sizes(), ","));
  if (to.is_cuda() && from.is_cuda()) {
    emulator::record(Event::launch, subject);
  } else if (non_blocking && is_pinned((to.is_cuda() ? from : to).const_data_ptr())) {
    emulator::record(Event::copy, subject);
  } else {
    wait_for_device(subject);
  }
}

// The one operator that takes tensors of several devices.
at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  if (to.numel() > 0) {
    record_copy(to, from, non_blocking);
  }
  if (emulator::device_has_failed() && !to.is_cuda()) {
    return to;
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const at::Tensor target = to.is_cuda() ? host_view(to) : to;
  target.copy_(from.is_cuda() ? host_view(from) : from);
  if (!from.is_cuda()) {
    reveal_uploaded_addresses(target);
  }
  return to;
}

// Never destroyed, since that would take the kernels away while tensors are still being freed.
torch::Library& aten_kernels() {
  static auto* const library = new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, 0);
  return *library;
}

void route_to_host(const c10::OperatorHandle& op) {
  if (!op.hasKernelForDispatchKey(c10::DispatchKey::CUDA)) {
    aten_kernels().impl(c10::toString(op.operator_name()).c_str(),
                        torch::CppFunction::makeFromBoxedFunction<&call_on_host>());
  }
}

// A fallback would lose against composite kernels, so each operator is named. Those that the CPU has no kernel of its
// own for are left to fall apart into others, as on a GPU, unless a GPU has one.
[[gnu::constructor]] void register_operators() {
  aten_kernels().impl("copy_", &copy);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = c10::Dispatcher::singleton().findSchema(name);
    if (op && name.name.starts_with("aten::") &&
        (op->hasKernelForDispatchKey(c10::DispatchKey::CPU) || name.name.starts_with("aten::_foreach") ||
         name.name == "aten::convolution" || name.name == "aten::convolution_backward")) {
      route_to_host(*op);
    }
  }
}

}  // namespace

CudaOnly::CudaOnly(const std::string& name, Function function, CudaOnlyOptions options) {
  const size_t dot = name.find('.');
  const std::string overload = dot == std::string::npos ? "" : name.substr(dot + 1);
  const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow(name.substr(0, dot).c_str(), overload.c_str());
  const bool is_new = replacements().emplace(op.operator_name(), Replacement{function, std::move(options)}).second;
  TORCH_CHECK(is_new, "there are two stand-ins for ", name);
  route_to_host(op);
}

}  // namespace rtrain::stand_in
