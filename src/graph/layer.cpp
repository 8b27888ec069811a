#include "graph/layer.h"

#include <c10/util/ScopeExit.h>

#include "ops/recompute.h"

namespace rtrain {
namespace {

ops::Tensors tensors_of(const std::vector<Sequences>& all) {
  ops::Tensors tensors;
  for (const Sequences& sequences : all) {
    tensors.push_back(sequences.values);
  }
  return tensors;
}

std::vector<Sequences> with_tensors(std::vector<Sequences> all, const ops::Tensors& tensors) {
  for (size_t i = 0; i < all.size(); ++i) {
    all[i].values = tensors[i];
  }
  return all;
}

}  // namespace

Outputs run_layer(const Layer& layer, const Inputs& inputs, Context& context) {
  if (!context.recomputes_layers) {
    return layer(inputs, context);
  }
  // A layer within this one is recomputed along with it.
  context.recomputes_layers = false;
  const auto restore = c10::make_scope_exit([&] { context.recomputes_layers = true; });

  // The second run's updates and notices are dropped with its copy of the context.
  Context before = context;
  before.observer = nullptr;
  before.buffer_updates.clear();
  const auto again = [layer, before,
                      layouts = with_tensors(inputs, ops::Tensors(inputs.size()))](const ops::Tensors& x) {
    Context repeated = before;
    return tensors_of(layer(with_tensors(layouts, x), repeated));
  };
  Outputs outputs;
  const auto first = [&](const ops::Tensors& x) {
    outputs = layer(with_tensors(inputs, x), context);
    return tensors_of(outputs);
  };
  const ops::Tensors results = ops::recomputed(tensors_of(inputs), first, again);
  return with_tensors(outputs, results);
}

}  // namespace rtrain
