#include "optim/optimizer.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/log.h"
#include "base/notice.h"
#include "base/text.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

bool is_lookup_table(const NamedParameter& named) {
  return named.module_class == "embedding" || named.module_class == "learned_positional_encoding" ||
         named.module_class == "relative_bias";
}

std::optional<double> read_weight_decay(const Options& options) {
  return options.find("weight_decay") ? std::optional(options.between("weight_decay", 0, HUGE_VAL)) : std::nullopt;
}

bool matches(const std::string& pattern, const NamedParameter& parameter) {
  return fnmatch(pattern.c_str(), parameter.name.c_str(), 0) == 0;
}

bool is_in(const OptimizerSettings::Group& group, const NamedParameter& parameter) {
  return std::ranges::any_of(group.patterns, [&](const std::string& pattern) { return matches(pattern, parameter); });
}

void check_names(const OptimizerSettings& settings, const std::vector<NamedParameter>& parameters) {
  for (const OptimizerSettings::Group& group : settings.groups) {
    for (const std::string& pattern : group.patterns) {
      if (std::ranges::none_of(parameters, [&](const NamedParameter& p) { return matches(pattern, p); })) {
        throw InputError("{}: '{}' matches no trained parameter", group.where, pattern);
      }
    }
  }
  std::vector<bool> taken(parameters.size());
  for (const OptimizerSettings::Group& group : settings.groups) {
    bool wins = false;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (!taken[i] && is_in(group, parameters[i])) {
        taken[i] = wins = true;
      }
    }
    if (!wins) {
      warn_once("no_effect", "{}: has no effect, as earlier groups take all that it matches", group.where);
    }
  }
  std::vector<std::string> classes;
  classes.reserve(parameters.size());
  for (const NamedParameter& parameter : parameters) {
    classes.push_back(parameter.module_class);
  }
  for (const std::string& name : settings.classes_without_decay) {
    if (settings.weight_decay.value_or(0) == 0) {
      warn_once("no_effect", "{}: has no effect unless the optimizer gives a weight_decay", settings.where_classes);
      break;
    }
    if (std::ranges::count(classes, name) == 0) {
      warn_once("no_effect", "{}: no parameter belongs to a '{}'{}", settings.where_classes, name,
                suggestion(name, classes));
    }
  }
}

// The rate factor and the weight decay. The first group that matches wins.
std::pair<double, double> treatment_of(const NamedParameter& parameter, const OptimizerSettings& settings) {
  const bool exempt = parameter.name.ends_with("bias") ||
                      std::ranges::count(settings.classes_without_decay, parameter.module_class) > 0;
  const double decay = !settings.weight_decay ? settings.rule->default_weight_decay()
                       : exempt               ? 0
                                              : *settings.weight_decay;
  for (const OptimizerSettings::Group& group : settings.groups) {
    if (is_in(group, parameter)) {
      return {group.rate_factor, group.weight_decay.value_or(decay)};
    }
  }
  return {1, decay};
}

ParameterState read_state(const Value& stored, const NamedParameter& owner) {
  const at::Tensor& parameter = owner.parameter->value;
  ParameterState state;
  for (const auto& [name, value] : stored.as_dict()) {
    if (value.is_null()) {
      continue;
    }
    const Array array = value.is_array() ? value.as_array() : Array::of(std::vector{value.as_number()}, {});
    const bool is_scalar = name == "step" || name == "mu_product";
    if (array.shape() != (is_scalar ? Shape{} : owner.parameter->shape)) {
      throw InputError("the optimizer's {} of {} has the shape {}, but the parameter has {}", name.as_string(),
                       owner.name, array.shape(), owner.parameter->shape);
    }
    state[name.as_string()] = to_tensor(array).to(parameter.options(), /*non_blocking=*/false, /*copy=*/true);
  }
  return state;
}

}  // namespace

std::optional<OptimizerSettings> OptimizerSettings::read(const Options& root) {
  if (!root.find("optimizer")) {
    return std::nullopt;
  }
  const Options options = root.child("optimizer");
  OptimizerSettings settings{.rule = make_update_rule(options),
                             .weight_decay = read_weight_decay(options),
                             .classes_without_decay = options.strings("weight_decay_modules_blacklist"),
                             .where_classes = options.where("weight_decay_modules_blacklist"),
                             .groups = {}};
  if (const std::optional<Setting> groups = options.find("param_groups")) {
    for (const Setting& item : groups->items()) {
      const Options group = item.options();
      const std::string where = group.at("match").where();
      settings.groups.push_back({group.strings("match"), group.between("learning_rate_multiplier", 0, HUGE_VAL, 1.0),
                                 read_weight_decay(group), where});
    }
  }
  return settings;
}

Optimizer::Optimizer(const OptimizerSettings& settings, std::vector<NamedParameter> parameters)
    : rule_(settings.rule), parameters_(std::move(parameters)), states_(parameters_.size()) {
  check_names(settings, parameters_);
  // Descending, so that the decaying group comes before the one without decay, as in RETURNN's files.
  std::map<std::pair<double, double>, std::vector<size_t>, std::greater<>> members;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    members[treatment_of(parameters_[i], settings)].push_back(i);
  }
  if (settings.weight_decay.value_or(0) != 0 && settings.groups.empty()) {
    members.try_emplace({1, *settings.weight_decay});
    members.try_emplace({1, 0});
  }
  for (auto& [treatment, indices] : members) {
    groups_.push_back({treatment.first, treatment.second, std::move(indices)});
  }
}

void Optimizer::update(const std::vector<at::Tensor>& gradients, double rate, const at::Tensor& divisor,
                       const at::Tensor& skip, const ops::Followers& moving_average) {
  const auto add_parameter = [&](size_t i, Update& update) {
    update.parameters.push_back(parameters_[i].parameter->value);
    update.followers.average_share = moving_average.average_share;
    if (!moving_average.averages.empty()) {
      update.followers.averages.push_back(moving_average.averages.at(i));
    }
  };
  Update unreached;
  for (const Group& group : groups_) {
    Update update{{}, {}, {}, {}, rate * group.rate_factor, group.weight_decay, divisor, skip};
    std::vector<const Parameter*> changed;
    for (const size_t i : group.members) {
      add_parameter(i, gradients[i].defined() ? update : unreached);
      if (gradients[i].defined()) {
        const NamedParameter& named = parameters_[i];
        changed.push_back(named.parameter);
        update.gradients.push_back(gradients[i]);
        update.states.push_back(&states_[i]);
        update.hidden.push_back(named.parameter->shape.size() > 1 && !is_lookup_table(named));
        update.followers.casts.push_back(named.parameter->kept_cast());
      }
    }
    if (changed.empty()) {
      continue;
    }
    rule_->apply(update);
    if (!rule_->updates_followers()) {
      ops::update_followers(update.parameters, update.followers, skip);
    }
    // Fused kernels change a tensor without counting up its version, so a parameter would not notice by itself.
    std::ranges::for_each(changed, &Parameter::keep_only_cast);
  }
  ops::update_followers(unreached.parameters, unreached.followers, skip);
}

Value::Dict Optimizer::save(double rate,
                            const std::function<ParameterState(size_t, const ParameterState&)>& complete) const {
  Value::List names, groups;
  Value::Dict states;
  for (const Group& group : groups_) {
    Value::List indices;
    for (const size_t i : group.members) {
      Value::Dict state;
      for (const auto& [name, tensor] : complete ? complete(i, states_[i]) : states_[i]) {
        state.emplace_back(name, to_array(tensor));
      }
      if (!state.empty()) {
        states.emplace_back(names.size(), std::move(state));
      }
      indices.emplace_back(names.size());
      names.emplace_back(parameters_[i].name);
    }
    Value::Dict options = rule_->options();
    options.emplace_back("lr", rate * group.rate_factor);
    options.emplace_back("weight_decay", group.weight_decay);
    options.emplace_back("params", std::move(indices));
    groups.emplace_back(std::move(options));
  }
  return {{"optimizer", Value::Dict{{"state", states}, {"param_groups", groups}}}, {"param_names", names}};
}

void Optimizer::load(const Value& file, const std::function<bool(size_t)>& holds) {
  const Value::List& names = file.at("param_names").as_list();
  std::map<std::string, const Value*> stored;
  for (const auto& [index, state] : file.at("optimizer").at("state").as_dict()) {
    if (index.as_int() < 0 || index.as_int() >= std::ssize(names)) {
      throw InputError("the optimizer's state {} has no entry in param_names", index.as_int());
    }
    stored[names[index.as_int()].as_string()] = &state;
  }
  int64_t foreign = 0;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const auto found = stored.find(parameters_[i].name);
    states_[i] =
        found == stored.end() || (holds && !holds(i)) ? ParameterState{} : read_state(*found->second, parameters_[i]);
    if (!states_[i].empty() && !rule_->continues(states_[i])) {
      states_[i].clear();
      ++foreign;
    }
  }
  if (foreign > 0) {
    log::warning("the saved state of {} parameters is another optimizer's; it starts anew", foreign);
  }
}

}  // namespace rtrain
