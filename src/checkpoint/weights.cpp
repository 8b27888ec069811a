#include "checkpoint/weights.h"

#include <ATen/core/grad_mode.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/digest.h"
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

// Wrappers such as DistributedDataParallel put a word in front of every name.
std::string hint_at_longer_name(const WeightSource& source, const std::string& missing) {
  const auto longer =
      std::ranges::find_if(source.unused(), [&](const std::string& name) { return name.ends_with("." + missing); });
  return longer == source.unused().end()
             ? ""
             : fmt::format("; it has {}, which the var_name_mapping of a preload can rename", excerpt(*longer, 200));
}

// In the order in which they win. A base stays closed if those before it have everything.
std::vector<WeightSource> open_sources(const std::vector<NamedParameter>& parameters, const Checkpoint* checkpoint,
                                       const std::vector<Preload>& preloads) {
  std::vector<WeightSource> sources;
  std::set<std::string> supplied;
  const auto open = [&](const Preload& preload) {
    std::set<std::string> names = names_supplied(parameters, sources.emplace_back(parameters, preload));
    if (names.empty()) {
      throw InputError("{} supplies no parameter of the network; `rtrain checkpoint inspect` lists its names",
                       sources.back().description());
    }
    supplied.merge(names);
  };
  for (const Preload& preload : preloads) {
    if (preload.when != Preload::When::base) {
      open(preload);
    }
  }
  if (checkpoint != nullptr) {
    supplied.merge(names_supplied(parameters, sources.emplace_back(parameters, checkpoint->model())));
  }
  for (const Preload& preload : preloads) {
    if (preload.when == Preload::When::base && supplied.size() < parameters.size()) {
      open(preload);
    }
  }
  return sources;
}

// Which source of one load each parameter comes from.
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

  void require_parameters(const WeightSource& source, const std::vector<NamedParameter>& required,
                          const LoadPurpose& purpose) const {
    const Preload* preload = source.preload();
    if (source.is_base() || (preload != nullptr && preload->ignore_missing)) {
      return;
    }
    std::set<std::string> lacking = missing(required, preload != nullptr ? preload->prefix : "");
    if (preload == nullptr) {
      std::ranges::copy_if(purpose.trained, std::inserter(lacking, lacking.end()), [&](const std::string& name) {
        return !winners_.contains(name) || winners_.at(name)->is_base();
      });
    }
    if (lacking.empty()) {
      return;
    }
    if (std::ranges::any_of(source.unused(), [](const std::string& name) { return name.ends_with(".lora_up"); })) {
      throw InputError("{} holds the low-rank terms of a run with `lora`; give this config that run's `lora`",
                       source.description());
    }
    constexpr size_t kMostListed = 20;
    throw InputError(
        "{} lacks the parameters {}{}",
        preload != nullptr ? fmt::format("{}: ignore_missing is off, and {}", preload->where, preload->file)
                           : source.description(),
        lacking.size() > kMostListed ? excerpt(summary_of(lacking), 400) : fmt::to_string(fmt::join(lacking, ", ")),
        hint_at_longer_name(source, *lacking.begin()));
  }

  // The first and the last of those matrices stand for all.
  std::string base_fingerprint() const {
    std::vector<NamedParameter> adapted = parameters_;
    std::erase_if(adapted, [&](const NamedParameter& named) {
      return !named.parameter->low_rank || !winners_.contains(named.name) || !winners_.at(named.name)->is_base();
    });
    if (adapted.empty()) {
      return {};
    }
    Digest digest;
    for (const NamedParameter& named : {adapted.front(), adapted.back()}) {
      const WeightSource& source = *winners_.at(named.name);
      const Array values = to_array(source.read(source.names_of(named).front()).to(at::kFloat));
      digest.add({static_cast<const char*>(values.data()), values.bytes().size()});
    }
    return digest.hex();
  }

  void report_preload(const WeightSource& source, bool starts_training) const {
    const Preload& preload = *source.preload();
    const std::vector<NamedParameter> taken = taken_from(source);
    if (source.is_base()) {
      log::info("took {} parameters from {}", taken.size(), preload.file);
      return;
    }
    if (taken.empty()) {
      warn_once("no_effect", "{}: has no effect, as entries whose names sort earlier supply all its parameters",
                preload.where);
      return;
    }
    log::info("preloaded {} parameters from {}", taken.size(), preload.file);
    const auto found = std::ranges::find(sources_, false, &WeightSource::is_preload);
    if (found == sources_.end()) {
      return;
    }
    const WeightSource& checkpoint = *found;
    std::set<std::string> replaced;
    for (const NamedParameter& named : taken) {
      if (checkpoint.supplies(named)) {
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

LoadedWeights load_weights(const std::vector<NamedParameter>& parameters, const Checkpoint* checkpoint,
                           const std::vector<Preload>& preloads, const std::vector<NamedParameter>& required,
                           const LoadPurpose& purpose) {
  const std::vector<WeightSource> sources = open_sources(parameters, checkpoint, preloads);
  const Loading loading(parameters, sources);
  for (const WeightSource& source : sources) {
    loading.require_parameters(source, required, purpose);
  }
  for (const WeightSource& source : sources) {
    check_source(source, loading.taken_from(source), purpose);
    if (source.is_preload() && !purpose.only_checks) {
      loading.report_preload(source, purpose.starts_training);
    }
  }
  if (const std::set<std::string> missing = loading.missing(required);
      purpose.starts_training && !sources.empty() && !missing.empty()) {
    log::info("no file has {}, so these get fresh start values", loading.summary_of(missing));
  }

  LoadedWeights loaded{{}, loading.base_fingerprint()};
  for (const auto& [name, source] : loading.winners()) {
    using enum LoadedWeights::Origin;
    loaded.origins[name] = source->is_always_used() ? always : source->is_base() ? base : once;
  }
  if (!purpose.only_checks) {
    assign_from_sources(parameters, sources);
  }
  return loaded;
}

}  // namespace rtrain
