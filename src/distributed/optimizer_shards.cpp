#include "distributed/optimizer_shards.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <numeric>

#include "base/json.h"

// One rank sends to all by a sum to which the others add zeros.
namespace rtrain {

OptimizerShards::OptimizerShards(const Ranks& ranks, std::vector<at::Tensor> weights)
    : ranks_(ranks), weights_(std::move(weights)), owners_(weights_.size()) {
  // The largest first, each to the rank that has the least so far.
  std::vector<size_t> order(weights_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return weights_[i].numel(); });
  std::vector<int64_t> loads(ranks.size());
  for (const size_t i : order) {
    owners_[i] = std::ranges::min_element(loads) - loads.begin();
    loads[owners_[i]] += weights_[i].numel();
  }
}

std::vector<at::Tensor> OptimizerShards::own_part(std::vector<at::Tensor> gradients) const {
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!owns(i)) {
      gradients[i].reset();
    }
  }
  return gradients;
}

void OptimizerShards::share_weights() const {
  const c10::NoGradGuard no_grad;
  std::vector<std::function<void()>> waits;
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (!owns(i)) {
      weights_[i].zero_();
    }
    waits.push_back(ranks_.start_all_reduce(weights_[i].data()));
  }
  for (const std::function<void()>& wait : waits) {
    wait();
  }
}

std::string OptimizerShards::text_of_owner(size_t parameter, const std::string& own) const {
  std::vector<double> letters(own.begin(), owns(parameter) ? own.end() : own.begin());
  letters.resize(static_cast<size_t>(ranks_.all_reduce({static_cast<double>(letters.size())})[0]));
  letters = ranks_.all_reduce(letters);
  return {letters.begin(), letters.end()};
}

OptimizerShards::State OptimizerShards::collect_state(size_t parameter, const State& own) const {
  Value::Dict shapes;
  for (const auto& [name, tensor] : own) {
    shapes.emplace_back(name, Value::list_of(tensor.sizes()));
  }
  const Value outline = parse_json(text_of_owner(parameter, to_json(shapes)));
  State collected;
  for (const auto& [name, shape] : outline.as_dict()) {
    const at::Tensor tensor = weights_[parameter].data().new_zeros(shape.as_ints());
    if (owns(parameter)) {
      tensor.copy_(own.at(name.as_string()));
    }
    ranks_.start_all_reduce(tensor)();
    if (ranks_.is_first()) {
      collected[name.as_string()] = tensor;
    }
  }
  return collected;
}

}  // namespace rtrain
