#include "training/tape.h"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/grad_mode.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <limits>
#include <memory>
#include <optional>

#include "support/cuda_device.h"

namespace rtrain::test {
namespace {

// Of an ATen operation, or of one of the project's CUDA kernels.
struct Call {
  std::optional<c10::OperatorHandle> operation{};
  std::vector<c10::IValue> inputs{};
  std::vector<at::Tensor> outputs{};
  std::function<void()> kernel{};
};
using Tape = std::vector<Call>;

std::vector<at::Tensor> tensors_in(const std::vector<c10::IValue>& values) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) {
      tensors.push_back(value.toTensor());
    } else if (value.isTensorList()) {
      std::ranges::copy(value.toTensorVector(), std::back_inserter(tensors));
    }
  }
  return tensors;
}

struct OpenCall final : at::ObserverContext {};

// LibTorch's callbacks are plain functions.
Tape* current_tape = nullptr;
bool inside_call = false;

std::unique_ptr<at::ObserverContext> begin_call(const at::RecordFunction& function) {
  const std::optional<c10::OperatorName> name = function.operator_name();
  if (inside_call || !name) {
    return nullptr;
  }
  const c10::OperatorHandle operation = *c10::Dispatcher::singleton().findSchema(*name);
  // What such an operation is made of is noted instead, since autograd keeps the values in between.
  if (operation.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
      !operation.hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
      !operation.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd)) {
    return nullptr;
  }
  inside_call = true;
  current_tape->push_back({operation, std::vector<c10::IValue>(function.inputs().begin(), function.inputs().end())});
  return std::make_unique<OpenCall>();
}

void end_call(const at::RecordFunction& function, at::ObserverContext* call) {
  if (call != nullptr) {
    current_tape->back().outputs = tensors_in(function.outputs());
    inside_call = false;
  }
}

Tape record(const ops::Work& stage) {
  Tape tape;
  current_tape = &tape;
  const at::CallbackHandle callback = at::addThreadLocalCallback(at::RecordFunctionCallback(begin_call, end_call)
                                                                     .needsInputs(true)
                                                                     .needsOutputs(true)
                                                                     .scopes({at::RecordScope::FUNCTION}));
  on_kernel_launch([&](std::function<void()> again) { tape.push_back({.kernel = std::move(again)}); });
  const auto stop = c10::make_scope_exit([&] {
    on_kernel_launch(nullptr);
    at::removeCallback(callback);
    current_tape = nullptr;
  });
  const DeviceLog log;
  stage();
  // A graph would repeat an upload from memory that has long been used for something else.
  CHECK(log.lines("copy").empty());
  CHECK(log.lines("wait").empty());
  for (const Call& call : tape) {
    REQUIRE((call.kernel || call.operation->schema().name() != "aten::_local_scalar_dense"));
  }
  return tape;
}

void play(const Tape& tape) {
  const at::NoGradGuard no_grad;
  const c10::impl::ExcludeDispatchKeyGuard raw(c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  for (const Call& call : tape) {
    if (call.kernel) {
      call.kernel();
      continue;
    }
    std::vector<c10::IValue> stack = call.inputs;
    call.operation->callBoxed(stack);
    const std::vector<at::Tensor> results = tensors_in(stack);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].is_alias_of(call.outputs.at(i))) {
        call.outputs[i].copy_(results[i]);
      }
    }
  }
}

void spoil_scratch_memory(const Tape& tape) {
  const c10::impl::ExcludeDispatchKeyGuard raw(c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  for (const Call& call : tape) {
    const std::vector<at::Tensor> inputs = tensors_in(call.inputs);
    for (const at::Tensor& output : call.outputs) {
      if (output.is_floating_point() &&
          std::ranges::none_of(inputs, [&](const at::Tensor& input) { return input.is_alias_of(output); })) {
        output.fill_(std::numeric_limits<double>::quiet_NaN());
      }
    }
  }
}

}  // namespace

ops::GraphCapture tape_capture(TapeCounts& counts, c10::Device device) {
  return [&counts, device, tapes = std::make_shared<std::vector<Tape>>()](const std::vector<ops::Work>& stages) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const auto rewind = c10::make_scope_exit([&, state = generator.get_state()] { generator.set_state(state); });
    for (const ops::Work& stage : stages) {
      stage();
    }
    std::vector<ops::Work> plays;
    for (const ops::Work& stage : stages) {
      plays.emplace_back([&counts, tapes, index = tapes->size(), is_forward = plays.empty()] {
        if (is_forward) {
          std::ranges::for_each(*tapes, spoil_scratch_memory);
        }
        play(tapes->at(index));
        ++counts.plays;
      });
      tapes->push_back(record(stage));
    }
    ++counts.recordings;
    return plays;
  };
}

}  // namespace rtrain::test
