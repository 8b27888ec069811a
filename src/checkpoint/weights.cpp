#include "checkpoint/weights.h"

#include <ATen/core/grad_mode.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/log.h"
#include "base/notice.h"
#include "base/text.h"
#include "checkpoint/name_summary.h"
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
      named.parameter->assign(source->read(source->names_of(named).front()));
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

// The sources of one load, in the order in which they win. Only the last can be the checkpoint.
class Loading {
 public:
  Loading(const std::vector<NamedParameter>& parameters, const std::vector<WeightSource>& sources)
      : parameters_(parameters), sources_(sources) {
    for (const WeightSource& source : sources) {
      for (const std::string& name : names_supplied(parameters, source)) {
        winners_.try_emplace(name, &source);
      }
    }
  }

  const std::map<std::string, const WeightSource*>& winners() const { return winners_; }

  std::vector<NamedParameter> taken_from(const WeightSource& source) const {
    std::vector<NamedParameter> taken = parameters_;
    std::erase_if(taken, [&](const NamedParameter& named) {
      return !winners_.contains(named.name) || winners_.at(named.name) != &source;
    });
    return taken;
  }

  std::set<std::string> missing(const std::vector<NamedParameter>& required, const std::string& prefix = "") const {
    std::set<std::string> names;
    for (const NamedParameter& named : required) {
      if (named.name.starts_with(prefix) && !winners_.contains(named.name)) {
        names.insert(named.name);
      }
    }
    return names;
  }

  std::string summary_of(const std::set<std::string>& names) const {
    std::set<std::string> others;
    for (const NamedParameter& named : parameters_) {
      if (!names.contains(named.name)) {
        others.insert(named.name);
      }
    }
    return summarize_names(names, others);
  }

  void report_preload(const WeightSource& source, const Preload& preload, bool starts_training) const {
    const std::vector<NamedParameter> taken = taken_from(source);
    if (taken.empty()) {
      warn_once("no_effect", "{}: has no effect, as entries whose names sort earlier supply all its parameters",
                preload.where);
      return;
    }
    log::info("preloaded {} parameters from {}", taken.size(), preload.file);
    const WeightSource& checkpoint = sources_.back();
    std::set<std::string> replaced;
    for (const NamedParameter& named : taken) {
      if (!checkpoint.is_preload() && checkpoint.supplies(named)) {
        replaced.insert(named.name);
      }
    }
    if (!replaced.empty() && starts_training) {
      log::info("these replace {} of {}", summary_of(replaced), checkpoint.description());
    } else if (!replaced.empty()) {
      warn_once("preload_overrides",
                "{} replaces the trained weights {} of {}; with `init_for_train: true` it would only start a training",
                source.description(), summary_of(replaced), checkpoint.description());
    }
  }

 private:
  const std::vector<NamedParameter>& parameters_;
  const std::vector<WeightSource>& sources_;
  std::map<std::string, const WeightSource*> winners_;
};

// Wrappers such as DistributedDataParallel put a word in front of every name.
std::string hint_at_longer_name(const WeightSource& source, const std::string& missing) {
  const auto longer =
      std::ranges::find_if(source.unused(), [&](const std::string& name) { return name.ends_with("." + missing); });
  return longer == source.unused().end()
             ? ""
             : fmt::format("; it has {}, which the var_name_mapping of a preload can rename", excerpt(*longer, 200));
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
  const std::vector<WeightSource> sources{WeightSource(parameters, StoredModel{source, tensors, {}, {}})};
  assign_from_sources(parameters, sources);
  return names_supplied(parameters, sources.front());
}

std::map<std::string, bool> load_weights(const std::vector<NamedParameter>& parameters, const Checkpoint* checkpoint,
                                         const std::vector<Preload>& preloads,
                                         const std::vector<NamedParameter>& required, const LoadPurpose& purpose) {
  std::vector<WeightSource> sources;
  for (const Preload& preload : preloads) {
    if (names_supplied(parameters, sources.emplace_back(parameters, preload)).empty()) {
      throw InputError("{} supplies no parameter of the network; `rtrain checkpoint inspect` lists its names",
                       sources.back().description());
    }
  }
  if (checkpoint != nullptr) {
    sources.emplace_back(parameters, checkpoint->model());
  }
  const Loading loading(parameters, sources);

  const auto require = [&](const std::string& prefix, const WeightSource& source, const std::string& subject) {
    if (const std::set<std::string> missing = loading.missing(required, prefix); !missing.empty()) {
      throw InputError("{} lacks the parameters {}{}", subject, fmt::join(missing, ", "),
                       hint_at_longer_name(source, *missing.begin()));
    }
  };
  for (size_t i = 0; i < preloads.size(); ++i) {
    if (const Preload& preload = preloads[i]; !preload.ignore_missing) {
      require(preload.prefix, sources[i],
              fmt::format("{}: ignore_missing is off, and {}", preload.where, preload.file));
    }
  }
  if (checkpoint != nullptr) {
    require("", sources.back(), sources.back().description());
  }

  for (size_t i = 0; i < sources.size(); ++i) {
    check_source(sources[i], loading.taken_from(sources[i]), purpose);
    if (sources[i].is_preload()) {
      loading.report_preload(sources[i], preloads[i], purpose.starts_training);
    }
  }
  if (const std::set<std::string> missing = loading.missing(required);
      purpose.starts_training && !sources.empty() && !missing.empty()) {
    log::info("no file has {}, so these get fresh start values", loading.summary_of(missing));
  }

  std::map<std::string, bool> supplied;
  for (const auto& [name, source] : loading.winners()) {
    supplied[name] = source->is_always_used();
  }
  assign_from_sources(parameters, sources);
  return supplied;
}

}  // namespace rtrain
