#include "checkpoint/weight_source.h"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/located.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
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
  log::warning("{}", message);
}

}  // namespace

WeightSource::WeightSource(const std::vector<NamedParameter>& parameters, const LazyTensors& tensors,
                           const std::string& description) {
  for (const auto& [name, tensor] : tensors) {
    tensors_[name] = tensor;
    transforms_[name] = TensorTransform::take(name);
  }
  check_shapes(parameters, description);
}

WeightSource::WeightSource(const std::vector<NamedParameter>& parameters, const Preload& preload) {
  for (const auto& [name_in_file, tensor] : Checkpoint::read(preload.file).tensors(preload.checkpoint_key)) {
    if (const std::string name = preload.prefix + name_in_file; !preload.ignores(name)) {
      tensors_[name] = tensor;
      transforms_[name] = TensorTransform::take(name);
    }
  }
  apply_rules(names_with_aliases(parameters), preload);
  check_shapes(parameters, fmt::format("{}: {}", preload.where, preload.file));
}

void WeightSource::apply_rules(const std::vector<std::string>& names, const Preload& preload) {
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
        if (!tensors_.contains(input)) {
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
    if (!has_parameter) {
      report_rule_without_parameter(rule, names);
    }
  }
  transforms_.merge(mapped);
}

void WeightSource::check_shapes(const std::vector<NamedParameter>& parameters, const std::string& description) const {
  const auto shape_only = [&](const std::string& name) {
    return at::empty(tensors_.at(name)->shape, at::TensorOptions(at::kMeta));
  };
  std::vector<std::string> misfits;
  for (const NamedParameter& named : parameters) {
    if (const TensorTransform* transform = transform_of(named)) {
      const Shape shape = located([&] { return fmt::format("{}: cannot make {}", description, named.name); },
                                  [&] { return transform->apply(shape_only, at::kMeta).sizes().vec(); });
      if (shape != named.parameter->shape) {
        misfits.push_back(fmt::format("{} is {} there and {} here", named.name, shape, named.parameter->shape));
      }
    }
  }
  if (!misfits.empty()) {
    throw InputError("{} has parameters in the wrong shape: {}", description, fmt::join(misfits, "; "));
  }
}

const TensorTransform* WeightSource::transform_of(const NamedParameter& named) const {
  auto found = transforms_.find(named.name);
  for (size_t i = 0; found == transforms_.end() && i < named.aliases.size(); ++i) {
    found = transforms_.find(named.aliases[i]);
  }
  return found == transforms_.end() ? nullptr : &found->second;
}

at::Tensor WeightSource::read(const NamedParameter& named) const {
  // A transform may take several parts of one tensor.
  std::map<std::string, at::Tensor> in_memory;
  const auto read_once = [&](const std::string& name) {
    if (!in_memory.contains(name)) {
      in_memory[name] = to_tensor(tensors_.at(name)->read());
    }
    return in_memory[name];
  };
  return transform_of(named)->apply(read_once, at::kCPU);
}

}  // namespace rtrain
