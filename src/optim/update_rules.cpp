#include "optim/update_rules.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_foreach_zero.h>
#include <ATen/ops/_fused_sgd.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "config/registry.h"
#include "ops/optimizer_kernels.h"
#include "ops/product.h"

namespace rtrain {
namespace {

// The entry of a state, which starts as zeros in the shape of `like`.
at::Tensor& slot(ParameterState& state, const char* name, const at::Tensor& like) {
  at::Tensor& tensor = state[name];
  if (!tensor.defined()) {
    tensor = at::zeros_like(like);
  }
  return tensor;
}

// The same for all states of an update. One call zeros those that are new.
std::vector<at::Tensor> slots(const Update& update, const char* name, const std::vector<at::Tensor>& likes) {
  std::vector<at::Tensor> all, fresh;
  for (size_t i = 0; i < likes.size(); ++i) {
    const auto found = update.states[i]->find(name);
    all.push_back(found != update.states[i]->end() ? found->second : fresh.emplace_back(at::empty_like(likes[i])));
  }
  if (!fresh.empty()) {
    at::_foreach_zero_(fresh);
    for (size_t i = 0; i < likes.size(); ++i) {
      (*update.states[i])[name] = all[i];
    }
  }
  return all;
}

// In place of a branch, which would have to wait for the device.
void assign_unless_skipped(const at::Tensor& target, const at::Tensor& value, const Update& update) {
  target.copy_(at::where(update.skip > 0, target, value));
}

std::array<double, 2> read_betas(const Options& options, double first, double second) {
  const auto betas = options.maybe<std::vector<double>>("betas").value_or(std::vector{first, second});
  if (betas.size() != 2 || std::ranges::any_of(betas, [](double beta) { return !(beta >= 0 && beta < 1); })) {
    throw options.error("betas", "expected two numbers from 0 to below 1");
  }
  return {betas[0], betas[1]};
}

class Sgd final : public UpdateRule {
 public:
  explicit Sgd(const Options& options)
      : momentum_(options.between("momentum", 0, 1, 0.0)),
        dampening_(options.between("dampening", 0, 1, 0.0)),
        nesterov_(options.get("nesterov", false)) {
    if (nesterov_ && (momentum_ == 0 || dampening_ != 0)) {
      throw options.error("nesterov", "needs a momentum, and no dampening");
    }
  }

  // A parameter's first update starts its momentum without dampening, so new ones go in a call of their own.
  void apply(const Update& update) const override {
    for (const bool first : {false, true}) {
      std::vector<at::Tensor> parameters, gradients, buffers;
      for (size_t i = 0; i < update.parameters.size(); ++i) {
        if (update.states[i]->empty() == first) {
          parameters.push_back(update.parameters[i]);
          gradients.push_back(update.gradients[i]);
          if (momentum_ != 0) {
            buffers.push_back(slot(*update.states[i], "momentum_buffer", parameters.back()));
          }
        }
      }
      if (!parameters.empty()) {
        at::_fused_sgd_(parameters, gradients, buffers, update.weight_decay, momentum_, update.rate, dampening_,
                        nesterov_, /*maximize=*/false, first && momentum_ != 0, update.divisor, update.skip);
      }
    }
  }

  bool continues(const ParameterState& state) const override { return state.contains("momentum_buffer"); }

  Value::Dict options() const override {
    return {{"momentum", momentum_}, {"dampening", dampening_}, {"nesterov", nesterov_}};
  }

 private:
  double momentum_, dampening_;
  bool nesterov_;
};

class Adam : public UpdateRule {
 public:
  explicit Adam(const Options& options, bool decoupled = false)
      : betas_(read_betas(options, 0.9, 0.999)),
        eps_(options.between("eps", 0, 1, options.between("epsilon", 0, 1, 1e-8))),
        decoupled_(decoupled) {
    if (options.has("eps") && options.has("epsilon")) {
      throw options.error("epsilon", "this is another name for eps; give only one of them");
    }
  }

  void apply(const Update& update) const override {
    ops::AdamTensors tensors{update.parameters, update.gradients, {}, {}, {}, update.followers};
    tensors.first_moments = slots(update, "exp_avg", update.parameters);
    tensors.second_moments = slots(update, "exp_avg_sq", update.parameters);
    tensors.steps = slots(update, "step", std::vector(update.states.size(), update.skip));
    ops::adam_update(tensors, {update.rate, betas_[0], betas_[1], eps_, update.weight_decay, decoupled_},
                     update.divisor, update.skip);
  }

  bool updates_followers() const override { return true; }

  bool continues(const ParameterState& state) const override {
    return state.contains("exp_avg") && state.contains("exp_avg_sq") && state.contains("step");
  }

  Value::Dict options() const override {
    return {{"betas", Value::list_of(betas_)}, {"eps", eps_}, {"decoupled_weight_decay", decoupled_}};
  }

 protected:
  std::array<double, 2> betas_;
  double eps_;
  bool decoupled_;
};

class AdamW : public Adam {
 public:
  explicit AdamW(const Options& options) : Adam(options, true) {}
  double default_weight_decay() const override { return 0.01; }
};

// Keeps Adam's moments, but computes the direction of the step from them in its own way.
class AdamVariant : public Adam {
 public:
  explicit AdamVariant(const Options& options) : Adam(options, options.get("decoupled_weight_decay", false)) {}

  void apply(const Update& update) const final {
    for (size_t i = 0; i < update.parameters.size(); ++i) {
      const at::Tensor& parameter = update.parameters[i];
      ParameterState& state = *update.states[i];
      const at::Tensor gradient =
          (update.gradients[i] / update.divisor).add(parameter, decoupled_ ? 0 : update.weight_decay);
      ParameterState next = state;
      next["step"] = slot(state, "step", update.skip) + 1;
      next["exp_avg"] = slot(state, "exp_avg", parameter).lerp(gradient, 1 - betas_[0]);
      next["exp_avg_sq"] = slot(state, "exp_avg_sq", parameter).lerp(gradient.square(), 1 - betas_[1]);
      const at::Tensor change = direction(gradient, next) * update.rate;
      const double shrink = decoupled_ ? 1 - update.rate * update.weight_decay : 1;
      assign_unless_skipped(parameter, parameter * shrink - change, update);
      for (const auto& [name, value] : next) {
        assign_unless_skipped(slot(state, name.c_str(), value), value, update);
      }
    }
  }

  bool updates_followers() const final { return false; }

 protected:
  // `state` has this update's step and moments; further entries may be replaced.
  virtual at::Tensor direction(const at::Tensor& gradient, ParameterState& state) const = 0;
};

// Liu and others, 2020: momentum alone until the variance of the adaptive rate is known well enough.
class RAdam final : public AdamVariant {
 public:
  using AdamVariant::AdamVariant;

 private:
  at::Tensor direction(const at::Tensor&, ParameterState& state) const override {
    const at::Tensor step = state["step"].to(at::kDouble);
    const at::Tensor forgotten = at::pow(betas_[1], step);
    const double limit = 2 / (1 - betas_[1]) - 1;
    const at::Tensor length = limit - 2 * step * forgotten / (1 - forgotten);
    const at::Tensor rectifier = ((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)).sqrt();
    const at::Tensor mean = state["exp_avg"] / (1 - at::pow(betas_[0], step));
    const at::Tensor adaptive = (1 - forgotten).sqrt() / (state["exp_avg_sq"].sqrt() + eps_);
    return at::where(length > 5, mean * rectifier * adaptive, mean);
  }
};

// Dozat, 2016: Adam with Nesterov momentum.
class NAdam final : public AdamVariant {
 public:
  explicit NAdam(const Options& options)
      : AdamVariant(options), momentum_decay_(options.between("momentum_decay", 0, 1, 4e-3)) {}

  Value::Dict options() const override {
    Value::Dict result = Adam::options();
    result.emplace_back("momentum_decay", momentum_decay_);
    return result;
  }

 private:
  at::Tensor direction(const at::Tensor& gradient, ParameterState& state) const override {
    const at::Tensor step = state["step"].to(at::kDouble);
    const auto momentum_at = [&](const at::Tensor& t) {
      return betas_[0] * (1 - at::pow(0.96, t * momentum_decay_) / 2);
    };
    const at::Tensor now = momentum_at(step);
    const at::Tensor next = momentum_at(step + 1);
    const at::Tensor product = state.contains("mu_product") ? at::where(step > 1, state["mu_product"] * now, now) : now;
    state["mu_product"] = product.to(at::kFloat);
    const at::Tensor mean = gradient * ((1 - now) / (1 - product)) + state["exp_avg"] * (next / (1 - product * next));
    return mean / ((state["exp_avg_sq"] / (1 - at::pow(betas_[1], step))).sqrt() + eps_);
  }

  double momentum_decay_;
};

// Chen and others, 2023: the sign of the momentum.
class Lion final : public UpdateRule {
 public:
  explicit Lion(const Options& options) : betas_(read_betas(options, 0.9, 0.99)) {}

  void apply(const Update& update) const override {
    for (size_t i = 0; i < update.parameters.size(); ++i) {
      const at::Tensor& parameter = update.parameters[i];
      const at::Tensor gradient = update.gradients[i] / update.divisor;
      const at::Tensor& momentum = slot(*update.states[i], "exp_avg", parameter);
      const at::Tensor change = momentum.lerp(gradient, 1 - betas_[0]).sign() * update.rate;
      assign_unless_skipped(parameter, parameter * (1 - update.rate * update.weight_decay) - change, update);
      assign_unless_skipped(momentum, momentum.lerp(gradient, 1 - betas_[1]), update);
    }
  }

  bool continues(const ParameterState& state) const override {
    return state.contains("exp_avg") && !state.contains("exp_avg_sq");
  }
  Value::Dict options() const override { return {{"betas", Value::list_of(betas_)}}; }

 private:
  std::array<double, 2> betas_;
};

// Jordan and others, 2024: orthogonalised momentum for hidden matrices, AdamW for the rest. Steps are scaled to
// the size of AdamW's (Liu and others, 2025), so that one rate serves both.
class Muon final : public AdamW {
 public:
  explicit Muon(const Options& options)
      : AdamW(options),
        momentum_(options.between("momentum", 0, 1, 0.95)),
        nesterov_(options.get("nesterov", true)),
        iterations_(options.at_least("ns_steps", 1, 5)) {}

  void apply(const Update& update) const override {
    Update rest{{}, {}, {}, {}, update.rate, update.weight_decay, update.divisor, update.skip};
    for (size_t i = 0; i < update.parameters.size(); ++i) {
      if (update.hidden[i]) {
        update_matrix(update, i);
      } else {
        rest.parameters.push_back(update.parameters[i]);
        rest.gradients.push_back(update.gradients[i]);
        rest.states.push_back(update.states[i]);
      }
    }
    if (!rest.parameters.empty()) {
      AdamW::apply(rest);
    }
  }

  bool updates_followers() const final { return false; }

  bool continues(const ParameterState& state) const override {
    return state.contains("momentum_buffer") || AdamW::continues(state);
  }

 private:
  void update_matrix(const Update& update, size_t i) const {
    const at::Tensor& parameter = update.parameters[i];
    const at::Tensor gradient = update.gradients[i] / update.divisor;
    const at::Tensor& buffer = slot(*update.states[i], "momentum_buffer", parameter);
    const at::Tensor momentum = buffer.lerp(gradient, 1 - momentum_);
    const at::Tensor matrix = (nesterov_ ? gradient.lerp(momentum, momentum_) : momentum).flatten(1);
    const double size = 0.2 * std::sqrt(double(std::max(matrix.size(0), matrix.size(1))));
    const at::Tensor change = orthogonalized(matrix).reshape(parameter.sizes()) * (update.rate * size);
    assign_unless_skipped(parameter, parameter * (1 - update.rate * update.weight_decay) - change, update);
    assign_unless_skipped(buffer, momentum, update);
  }

  // A Newton-Schulz iteration that takes every singular value to about 1.
  at::Tensor orthogonalized(const at::Tensor& matrix) const {
    if (matrix.size(0) > matrix.size(1)) {
      return orthogonalized(matrix.t()).t();
    }
    at::Tensor x = matrix / matrix.norm().clamp_min(1e-7);
    for (int64_t i = 0; i < iterations_; ++i) {
      const at::Tensor gram = ops::product(x, x.t());
      const at::Tensor polynomial = ops::product(gram, gram).mul_(2.0315).add_(gram, -4.775);
      polynomial.diagonal().add_(3.4445);
      x = ops::product(polynomial, x);
    }
    return x;
  }

  double momentum_;
  bool nesterov_;
  int64_t iterations_;
};

template <typename Rule>
std::shared_ptr<const UpdateRule> make_rule(const Options& options) {
  return std::make_shared<Rule>(options);
}

}  // namespace

void OptimizerClass::add_builtin(Registry& registry) {
  registry.add<OptimizerClass>("sgd", make_rule<Sgd>);
  registry.add<OptimizerClass>("adam", make_rule<Adam>);
  registry.add<OptimizerClass>("adamw", make_rule<AdamW>);
  registry.add<OptimizerClass>("radam", make_rule<RAdam>);
  registry.add<OptimizerClass>("nadam", make_rule<NAdam>);
  registry.add<OptimizerClass>("lion", make_rule<Lion>);
  registry.add<OptimizerClass>("muon", make_rule<Muon>);
}

std::shared_ptr<const UpdateRule> make_update_rule(const Options& options) {
  Registry& registry = Registry::global();
  return registry.at<OptimizerClass>(options.choice_in_any_case("class", registry.names<OptimizerClass>()))(options);
}

}  // namespace rtrain
