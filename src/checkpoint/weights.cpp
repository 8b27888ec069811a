#include "checkpoint/weights.h"

#include <ATen/core/grad_mode.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/log.h"
#include "checkpoint/weight_source.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

// Assigns each parameter from the first source that supplies it. One tensor of a file is in memory at a time, beside
// the parameters that are done. The largest go first, while those take the least memory.
void assign_from_sources(std::vector<NamedParameter> parameters, const std::vector<WeightSource>& sources) {
  const at::NoGradGuard no_grad;
  std::ranges::stable_sort(parameters, std::greater(),
                           [](const NamedParameter& named) { return element_count(named.parameter->shape); });
  for (const NamedParameter& named : parameters) {
    const auto source = std::ranges::find_if(sources, [&](const WeightSource& one) { return one.supplies(named); });
    if (source != sources.end()) {
      named.parameter->assign(source->read(named));
    }
  }
}

std::set<std::string> names_supplied(const std::vector<NamedParameter>& parameters, const WeightSource& source) {
  std::set<std::string> names;
  for (const NamedParameter& named : parameters) {
    if (source.supplies(named)) {
      names.insert(named.name);
    }
  }
  return names;
}

}  // namespace

Value state_dict(const std::vector<NamedParameter>& parameters) {
  Value::Dict tensors;
  for (const NamedParameter& named : parameters) {
    if (!named.parameter->has_values()) {
      continue;
    }
    const Array array = to_array(named.parameter->dense());
    tensors.emplace_back(named.name, array);
    for (const std::string& alias : named.aliases) {
      tensors.emplace_back(alias, array);
    }
  }
  return tensors;
}

std::set<std::string> assign_weights(const std::vector<NamedParameter>& parameters, const LazyTensors& tensors,
                                     const std::string& source) {
  const std::vector<WeightSource> sources{WeightSource(parameters, tensors, source)};
  assign_from_sources(parameters, sources);
  return names_supplied(parameters, sources.front());
}

std::map<std::string, bool> load_weights(const std::vector<NamedParameter>& parameters, const Checkpoint* checkpoint,
                                         const std::vector<Preload>& preloads,
                                         const std::vector<NamedParameter>& required) {
  std::vector<WeightSource> sources;
  std::map<std::string, bool> supplied;
  for (const Preload& preload : preloads) {
    const std::set<std::string> names = names_supplied(parameters, sources.emplace_back(parameters, preload));
    if (names.empty()) {
      throw InputError("{}: {} supplies no parameter of the network; `rtrain checkpoint inspect` lists its names",
                       preload.where, preload.file);
    }
    log::info("preloaded {} parameters from {}", names.size(), preload.file);
    for (const std::string& name : names) {
      supplied.try_emplace(name, preload.when == Preload::When::always);
    }
  }
  if (checkpoint != nullptr) {
    sources.emplace_back(parameters, checkpoint->tensors(), checkpoint->file);
    for (const std::string& name : names_supplied(parameters, sources.back())) {
      supplied.try_emplace(name, false);
    }
  }

  const auto require = [&](const std::string& prefix, const std::string& source) {
    std::vector<std::string> missing;
    for (const NamedParameter& named : required) {
      if (named.name.starts_with(prefix) && !supplied.contains(named.name)) {
        missing.push_back(named.name);
      }
    }
    if (!missing.empty()) {
      throw InputError("{} lacks the parameters {}", source, fmt::join(missing, ", "));
    }
  };
  for (const Preload& preload : preloads) {
    if (!preload.ignore_missing) {
      require(preload.prefix, fmt::format("{}: ignore_missing is off, and {}", preload.where, preload.file));
    }
  }
  if (checkpoint != nullptr) {
    require("", checkpoint->file);
  }
  assign_from_sources(parameters, sources);
  return supplied;
}

}  // namespace rtrain
