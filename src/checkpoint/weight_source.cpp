#include "checkpoint/weight_source.h"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/located.h"
#include "base/notice.h"
#include "base/text.h"
#include "formats/checkpoint_file.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

std::vector<std::string> names_with_aliases(const std::vector<NamedParameter>& parameters) {
  std::vector<std::string> names;
  for (const NamedParameter& named : parameters) {
    names.push_back(named.name);
    names.insert(names.end(), named.aliases.begin(), named.aliases.end());
  }
  return names;
}

void report_rule_without_parameter(const MappingRule& rule, const std::vector<std::string>& names) {
  const std::string message =
      fmt::format("{}: the network has no such parameter{}", rule.where, suggestion(rule.parameter, names));
  // A plain renaming to an unknown name has a use: it drops the tensor.
  if (rule.has_placeholder() || rule.transform.kind != TensorTransform::Kind::take) {
    throw InputError("{}", message);
  }
  warn_once("no_effect", "{}", message);
}

// A misspelt name would let through just what was to be left out.
void warn_of_idle_options(const Preload& preload, const StoredModel& model) {
  std::vector<std::string> names;
  for (const NamedLazyTensor& named : model.tensors) {
    names.push_back(preload.prefix + named.name);
  }
  for (const auto& [name, value] : model.others) {
    names.push_back(preload.prefix + name.as_string());
  }
  const std::string_view note = preload.prefix.empty() ? "" : ", with the prefix in front";
  for (const std::string& name : preload.ignored_names) {
    if (std::ranges::none_of(names, [&](const std::string& other) { return matches_with_numbers(name, other); })) {
      warn_once("no_effect", "{}.ignore_params: '{}' is none of the file's names{}{}", preload.where, name, note,
                suggestion(name, names));
    }
  }
  for (const std::string& start : preload.ignored_prefixes) {
    if (std::ranges::none_of(names, [&](const std::string& name) { return name.starts_with(start); })) {
      warn_once("no_effect", "{}.ignore_params_prefixes: '{}' starts none of the file's names{}", preload.where, start,
                note);
    }
  }
  if (is_safetensors(preload.file) && preload.checkpoint_key.value_or("model") != "model") {
    warn_once("no_effect", "{}.checkpoint_key: has no effect, as a safetensors file has no keys", preload.where);
  }
}

}  // namespace

WeightSource::WeightSource(const std::vector<NamedParameter>& parameters, StoredModel model)
    : model_(std::move(model)) {
  match(parameters);
}

WeightSource::WeightSource(const std::vector<NamedParameter>& parameters, const Preload& preload)
    : model_(Checkpoint::read(preload.file).model(preload.checkpoint_key)), preload_(preload) {
  model_.description = fmt::format("{}: {}", preload.where, model_.description);
  warn_of_idle_options(preload, model_);
  match(parameters);
}

void WeightSource::match(const std::vector<NamedParameter>& parameters) {
  const std::string prefix = preload_ ? preload_->prefix : "";
  const auto is_wanted = [&](const std::string& name) { return !preload_ || !preload_->ignores(name); };
  for (const auto& [name_in_file, tensor] : model_.tensors) {
    if (const std::string name = prefix + name_in_file; is_wanted(name)) {
      tensors_[name] = tensor;
      transforms_[name] = TensorTransform::take(name);
    }
  }
  for (const auto& [name_in_file, value] : model_.others) {
    if (const std::string name = prefix + name_in_file.as_string(); is_wanted(name) && !value.is_null()) {
      unused_.insert(name);
    }
  }
  const std::vector<std::string> names = names_with_aliases(parameters);
  if (preload_) {
    apply_rules(names);
    leave_fresh(parameters);
  }
  check_shapes(parameters);
  find_unused(names);
}

void WeightSource::apply_rules(const std::vector<std::string>& names) {
  const Preload& preload = *preload_;
  std::map<std::string, TensorTransform> mapped;
  for (const MappingRule& rule : preload.rules) {
    bool has_parameter = false;
    bool has_tensors = false;
    std::string missing;
    for (const std::string& name : rule.has_placeholder() ? names : std::vector{rule.parameter}) {
      const std::optional<TensorTransform> transform = rule.transform_for(name);
      if (!transform) {
        continue;
      }
      has_parameter = has_parameter || std::ranges::count(names, name) > 0;
      if (mapped.contains(name)) {
        continue;
      }
      // A tensor that a rule uses no longer goes by its own name, nor does one that a rule stands in for.
      transforms_.erase(name);
      bool is_complete = true;
      for (const std::string& input : transform->names()) {
        transforms_.erase(input);
        if (preload.fresh.match(name)) {
          is_complete = false;
          spared_.insert(input);
        } else if (!tensors_.contains(input)) {
          is_complete = false;
          missing = missing.empty() ? input : missing;
        }
      }
      if (is_complete) {
        mapped.emplace(name, *transform);
        has_tensors = true;
      }
    }
    // With ignore_missing the file may have fewer layers than the model. A rule that serves none is still a mistake.
    if (!missing.empty() && !(preload.ignore_missing && has_tensors)) {
      throw InputError("{}: var_name_mapping names '{}', which {} does not supply", preload.where, missing,
                       preload.file);
    }
    // A config may use a part of its base. The rest then shows as unused tensors.
    if (!has_parameter && !is_base()) {
      report_rule_without_parameter(rule, names);
    }
  }
  transforms_.merge(mapped);
}

void WeightSource::leave_fresh(const std::vector<NamedParameter>& parameters) {
  preload_->fresh.require_each_matches(parameters, "parameter");
  for (const NamedParameter& named : parameters) {
    for (const std::string& name :
         preload_->fresh.match(named) ? names_with_aliases({named}) : std::vector<std::string>{}) {
      transforms_.erase(name);
      spared_.insert(name);
    }
  }
}

void WeightSource::check_shapes(const std::vector<NamedParameter>& parameters) const {
  const auto shape_only = [&](const std::string& name) {
    return at::empty(tensors_.at(name)->shape, at::TensorOptions(at::kMeta));
  };
  std::vector<std::string> misfits;
  for (const NamedParameter& named : parameters) {
    if (const std::vector<std::string> names = names_of(named); !names.empty()) {
      const Shape shape = located([&] { return fmt::format("{}: cannot make {}", description(), named.name); },
                                  [&] { return transforms_.at(names[0]).apply(shape_only, at::kMeta).sizes().vec(); });
      if (shape != named.parameter->shape) {
        misfits.push_back(fmt::format("{} is {} there and {} here", named.name, shape, named.parameter->shape));
      }
    }
  }
  if (!misfits.empty()) {
    constexpr size_t kMostShown = 8;
    const std::string more =
        misfits.size() > kMostShown ? fmt::format("; and {} more", misfits.size() - kMostShown) : "";
    misfits.resize(std::min(misfits.size(), kMostShown));
    throw InputError("{} has parameters in the wrong shape: {}{}", description(), fmt::join(misfits, "; "), more);
  }
}

void WeightSource::find_unused(const std::vector<std::string>& names) {
  std::set<const LazyTensor*> taken;
  for (const std::string& name : names) {
    if (const auto transform = transforms_.find(name); transform != transforms_.end()) {
      for (const std::string& input : transform->second.names()) {
        taken.insert(tensors_.at(input).get());
      }
    }
  }
  for (const auto& [name, tensor] : tensors_) {
    if (taken.contains(tensor.get())) {
      used_.insert(name);
    } else if (!spared_.contains(name) && !name.ends_with("num_batches_tracked")) {
      // PyTorch's batch norm counts its batches, but that changes no result.
      unused_.insert(name);
    }
  }
}

bool WeightSource::keeps_data_keys() const {
  // With a single key, as a language model has, that is `data` whatever it will stand for here.
  return !preload_ || (preload_->prefix.empty() && preload_->rules.empty() && labels().size() > 1);
}

std::vector<std::string> WeightSource::names_of(const NamedParameter& named) const {
  std::vector<std::string> names = names_with_aliases({named});
  std::erase_if(names, [&](const std::string& name) { return !transforms_.contains(name); });
  return names;
}

LazyTensors WeightSource::inputs_of(const NamedParameter& named) const {
  LazyTensors inputs;
  for (const std::string& name : transforms_.at(names_of(named).front()).names()) {
    inputs.push_back({name, tensors_.at(name)});
  }
  return inputs;
}

const LazyTensor* WeightSource::plain_tensor(const std::string& name) const {
  const TensorTransform& transform = transforms_.at(name);
  const bool is_plain = transform.kind == TensorTransform::Kind::take && transform.axis_order.empty();
  return is_plain ? tensors_.at(transform.name).get() : nullptr;
}

at::Tensor WeightSource::read(const std::string& name) const {
  // A transform may take several parts of one tensor.
  std::map<std::string, at::Tensor> in_memory;
  const auto read_once = [&](const std::string& input) {
    if (!in_memory.contains(input)) {
      in_memory[input] = to_tensor(tensors_.at(input)->read());
    }
    return in_memory[input];
  };
  return transforms_.at(name).apply(read_once, at::kCPU);
}

}  // namespace rtrain
