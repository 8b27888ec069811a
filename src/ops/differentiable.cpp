#include "ops/differentiable.h"

#include <ATen/core/grad_mode.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/paths.h"

namespace rtrain::ops {
namespace {

struct Recipe final : torch::CustomClassHolder {
  decltype(ForwardResults::backward) backward;
  // Autograd knows only the defined inputs; these are their places among all.
  std::vector<size_t> places;
};

struct Call {
  const std::function<ForwardResults()>& forward;
  c10::intrusive_ptr<Recipe> recipe;
};

struct FusedOperation : torch::autograd::Function<FusedOperation> {
  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList, const Call* call) {
    ForwardResults done = call->forward();
    context->set_materialize_grads(false);
    context->save_for_backward(std::move(done.saved));
    call->recipe->backward = std::move(done.backward);
    context->saved_data["recipe"] = c10::IValue::make_capsule(call->recipe);
    return std::move(done.results);
  }

  static Tensors backward(torch::autograd::AutogradContext* context, Tensors result_gradients) {
    const auto recipe = c10::static_intrusive_pointer_cast<Recipe>(context->saved_data.at("recipe").toCapsule());
    // The last one is for `call`.
    Tensors gradients(recipe->places.size() + 1);
    if (std::ranges::none_of(result_gradients, &at::Tensor::defined)) {
      return gradients;
    }
    for (at::Tensor& gradient : result_gradients) {
      gradient = gradient.defined() ? gradient.contiguous() : gradient;
    }
    Tensors all = recipe->backward(result_gradients, context->get_saved_variables());
    std::ranges::transform(recipe->places, gradients.begin(), [&](size_t place) { return std::move(all.at(place)); });
    return gradients;
  }
};

}  // namespace

at::Tensor differentiable(const Tensors& inputs, const std::function<ForwardResult()>& forward) {
  if (!needs_gradient(inputs)) {
    const at::NoGradGuard no_grad;
    return forward().result;
  }
  return differentiable_results(inputs, [&]() -> ForwardResults {
    ForwardResult done = forward();
    return {{std::move(done.result)},
            std::move(done.saved),
            [backward = std::move(done.backward)](const Tensors& gradients, const Tensors& saved) {
              return backward(gradients[0], saved);
            }};
  })[0];
}

Tensors differentiable_results(const Tensors& inputs, const std::function<ForwardResults()>& forward) {
  if (!needs_gradient(inputs)) {
    const at::NoGradGuard no_grad;
    return forward().results;
  }
  const Call call{forward, c10::make_intrusive<Recipe>()};
  Tensors defined;
  for (size_t place = 0; place < inputs.size(); ++place) {
    if (inputs[place].defined()) {
      defined.push_back(inputs[place]);
      call.recipe->places.push_back(place);
    }
  }
  return FusedOperation::apply(at::TensorList(defined), &call);
}

}  // namespace rtrain::ops
