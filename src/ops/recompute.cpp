#include "ops/recompute.h"

#include <ATen/core/grad_mode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <algorithm>
#include <set>

namespace rtrain::ops {
namespace {

thread_local int open_recomputations = 0;

// Copies at which a backward pass ends.
Tensors as_new_leaves(c10::ArrayRef<at::Tensor> inputs) {
  Tensors leaves;
  for (const at::Tensor& input : inputs) {
    leaves.push_back(input.detach().requires_grad_(input.requires_grad()));
  }
  return leaves;
}

// The leaves that the results depend on, except `inputs`.
Tensors parameters_behind(const Tensors& results, const Tensors& inputs) {
  std::vector<torch::autograd::Node*> pending;
  for (const at::Tensor& result : results) {
    pending.push_back(result.grad_fn().get());
  }
  Tensors parameters;
  for (std::set<torch::autograd::Node*> seen = {nullptr}; !pending.empty();) {
    torch::autograd::Node* node = pending.back();
    pending.pop_back();
    if (!seen.insert(node).second) {
      continue;
    }
    const auto* leaf = dynamic_cast<torch::autograd::AccumulateGrad*>(node);
    if (leaf != nullptr &&
        std::ranges::none_of(inputs, [&](const at::Tensor& x) { return x.is_same(leaf->variable); })) {
      parameters.push_back(leaf->variable);
    }
    for (const torch::autograd::Edge& edge : node->next_edges()) {
      pending.push_back(edge.function.get());
    }
  }
  return parameters;
}

// One for each source, undefined where there is none.
Tensors gradients_of_sources(const Tensors& results, const Tensors& result_gradients, const Tensors& sources) {
  Tensors wanted;
  std::ranges::copy_if(sources, std::back_inserter(wanted), [](const at::Tensor& x) { return x.requires_grad(); });
  ++open_recomputations;
  const auto close = c10::make_scope_exit([] { --open_recomputations; });
  const Tensors found = torch::autograd::grad(results, wanted, result_gradients, /*retain_graph=*/false,
                                              /*create_graph=*/false, /*allow_unused=*/true);
  Tensors gradients(sources.size());
  for (size_t i = 0, next = 0; i < sources.size(); ++i) {
    gradients[i] = sources[i].requires_grad() ? found[next++] : at::Tensor();
  }
  return gradients;
}

}  // namespace

Tensors recomputed(const Tensors& inputs, const TensorFunction& first, const TensorFunction& again) {
  // Autograd stays on, so that both runs take the same paths. What it records is dropped with these results.
  const Tensors leaves = as_new_leaves(inputs);
  Tensors results = first(leaves);
  Tensors sources = inputs;
  append(sources, parameters_behind(results, leaves));

  std::vector<size_t> tracked;
  Tensors values;
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].requires_grad()) {
      tracked.push_back(i);
      values.push_back(results[i].variable_data());
    }
  }
  if (tracked.empty()) {
    return results;
  }
  const auto backward = [again, tracked, count = inputs.size()](const Tensors& gradients, const Tensors& saved) {
    const at::AutoGradMode with_gradients(true);
    Tensors starts = as_new_leaves(c10::ArrayRef(saved).slice(0, count));
    const Tensors repeated = again(starts);
    starts.insert(starts.end(), saved.begin() + count, saved.end());
    Tensors used, used_gradients;
    for (size_t i = 0; i < tracked.size(); ++i) {
      if (gradients[i].defined()) {
        used.push_back(repeated[tracked[i]]);
        used_gradients.push_back(gradients[i]);
      }
    }
    return gradients_of_sources(used, used_gradients, starts);
  };
  const Tensors linked =
      differentiable_results(sources, [&]() -> ForwardResults { return {values, sources, backward}; });
  for (size_t i = 0; i < tracked.size(); ++i) {
    results[tracked[i]] = linked[i];
  }
  return results;
}

bool is_recomputing() { return open_recomputations > 0; }

}  // namespace rtrain::ops
