#include "checkpoint/load_checks.h"

#include <ATen/ops/allclose.h>
#include <ATen/ops/equal.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <ranges>

#include "base/log.h"
#include "base/notice.h"
#include "base/text.h"
#include "checkpoint/name_summary.h"

namespace rtrain {
namespace {

// An output layer may have a blank and an end label beside the vocabulary's.
constexpr int64_t kMostAddedLabels = 2;

bool have_same_values(const at::Tensor& a, const at::Tensor& b) {
  return a.sizes() == b.sizes() && ((a.scalar_type() == b.scalar_type() && at::equal(a, b)) ||
                                    at::allclose(a.to(at::kFloat), b.to(at::kFloat), 0, 0, /*equal_nan=*/true));
}

class SourceChecks {
 public:
  SourceChecks(const WeightSource& source, const std::vector<NamedParameter>& taken, const LoadPurpose& purpose)
      : source_(source), taken_(taken), purpose_(purpose) {}

  void run() const {
    check_labels();
    check_types();
    for (const NamedParameter& named : taken_) {
      check_tie(named);
    }
    report_untied();
    report_unused();
  }

 private:
  // For what makes the results wrong.
  void object(std::string_view id, const std::string& text) const {
    if (!purpose_.starts_training || source_.is_always_used()) {
      throw InputError("{}: {}", source_.description(), text);
    }
    warn_once(id, "{}: {}", source_.description(), text);
  }

  void report_unused() const {
    if (!source_.unused().empty()) {
      warn_once("unused_tensors", "{}: no parameter takes {}, so the model is not the file's whole{}",
                source_.description(), summarize_names(source_.unused(), source_.used()),
                source_.is_preload() ? "; ignore_params and ignore_params_prefixes leave names out" : "");
    }
  }

  void check_tie(const NamedParameter& named) const {
    const std::vector<std::string> names = source_.names_of(named);
    for (const std::string& alias : std::views::drop(names, 1)) {
      if (source_.takes_same_tensor(names[0], alias)) {
        continue;
      }
      const at::Tensor kept = source_.read(names[0]);
      const at::Tensor dropped = source_.read(alias);
      if (!have_same_values(kept, dropped) && !(dropped.dim() == 2 && have_same_values(kept, dropped.t()))) {
        object("untied_weights",
               fmt::format("{} and {} differ there, but the network ties them, which drops the second; see the option "
                           "share_embedding",
                           names[0], alias));
      }
    }
  }

  void report_untied() const {
    std::map<const LazyTensor*, std::string> owners;
    for (const NamedParameter& named : taken_) {
      if (const LazyTensor* tensor = source_.plain_tensor(source_.names_of(named).front())) {
        if (const auto [owner, is_new] = owners.emplace(tensor, named.name); !is_new) {
          log::info("{}: {} and {} are one tensor there, and each gets a copy", source_.description(), owner->second,
                    named.name);
        }
      }
    }
  }

  // Quantized weights mean nothing without the scales that are stored beside them.
  bool has_unused_scale(const std::string& name) const {
    const std::string module = name.substr(0, name.rfind('.') + 1);
    return std::ranges::any_of(source_.unused(), [&](const std::string& other) {
      return other.starts_with(module) &&
             (other.find("scale", module.size()) != std::string::npos || other.ends_with("SCB"));
    });
  }

  void check_types() const {
    std::map<std::string, std::set<std::string>> quantized;
    std::map<std::string, int64_t> rounded;
    for (const NamedParameter& named : taken_) {
      for (const auto& [name, tensor] : source_.inputs_of(named)) {
        const bool is_float8 = tensor->foreign_type.starts_with("float8");
        if (!tensor->foreign_type.empty() && !is_float8) {
          throw InputError("{}: {} is {}, which no parameter can hold", source_.description(), name,
                           tensor->type_name());
        }
        if (is_float8 || !is_floating(tensor->dtype)) {
          if (has_unused_scale(name)) {
            throw InputError("{}: {} is quantized to {}, and its scales would be left out; convert it to floats first",
                             source_.description(), name, tensor->type_name());
          }
          quantized[tensor->type_name()].insert(name);
        } else if (const std::string_view type = narrower_type(*named.parameter, tensor->dtype); !type.empty()) {
          ++rounded[fmt::format("from {} to {}", tensor->type_name(), type)];
        }
      }
    }
    for (const auto& [type, names] : quantized) {
      std::set<std::string> others = source_.used();
      std::erase_if(others,
                    [&quantized_names = names](const std::string& name) { return quantized_names.contains(name); });
      warn_once("converted_weights", "{}: the {} values of {} are taken as they are, without any scale",
                source_.description(), type, summarize_names(names, others));
    }
    for (const auto& [conversion, count] : rounded) {
      log::info("{}: {} tensors are rounded {}", source_.description(), count, conversion);
    }
  }

  // The type that the parameter holds its values in, if that cannot hold all of the given type. Otherwise empty.
  static std::string_view narrower_type(const Parameter& parameter, DType given) {
    using enum ops::WeightsType;
    const ops::WeightsType held =
        parameter.role == Parameter::Role::other ? float32 : parameter.storage.type.value_or(float32);
    return held == int8                                   ? "int8"
           : held == bfloat16 && given != DType::bfloat16 ? "bfloat16"
           : given == DType::float64                      ? "float32"
                                                          : "";
  }

  void check_labels() const {
    if (source_.labels().empty()) {
      return;
    }
    const LabelFingerprints current = fingerprints_of(purpose_.vocabularies);
    for (const auto& [stored_key, stored] : source_.labels()) {
      const Reliance reliance = reliance_on(stored.size());
      const std::optional<std::string> key = counterpart_of(stored_key, current);
      const auto difference =
          key && reliance != Reliance::none ? current.at(*key).difference_from(stored) : std::nullopt;
      if (!difference) {
        continue;
      }
      const std::string label = excerpt(purpose_.vocabularies.at(*key)->label(difference->id));
      const std::string text = fmt::format(
          "it was trained with another vocabulary than the data key '{}' has: {}", *key,
          difference->other_id
              ? fmt::format("'{}' had the id {}, and now has {}", label, *difference->other_id, difference->id)
              : fmt::format("the id {} was another label than '{}'", difference->id, label));
      if (difference->other_id && reliance == Reliance::certain) {
        object("labels_differ", text);
      } else {
        warn_once("labels_differ", "{}: {}", source_.description(), text);
      }
    }
  }

  // Whether what is loaded depends on a vocabulary of this size. Of a part of a model, only the shapes can tell.
  enum class Reliance { none, possible, certain };
  Reliance reliance_on(int64_t labels) const {
    std::set<const LazyTensor*> loaded;
    for (const NamedParameter& named : taken_) {
      for (const NamedLazyTensor& input : source_.inputs_of(named)) {
        loaded.insert(input.tensor.get());
      }
      // An export has a copy for each name of a tied matrix.
      for (const std::string& name : source_.names_of(named)) {
        loaded.insert(source_.plain_tensor(name));
      }
    }
    bool is_whole = true, takes_one = false, leaves_one = false;
    for (const NamedLazyTensor& named : source_.all_tensors()) {
      const bool is_loaded = loaded.contains(named.tensor.get());
      is_whole = is_whole && is_loaded;
      if (std::ranges::any_of(named.tensor->shape,
                              [&](int64_t size) { return size >= labels && size <= labels + kMostAddedLabels; })) {
        (is_loaded ? takes_one : leaves_one) = true;
      }
    }
    if (is_whole || (takes_one && !leaves_one)) {
      return Reliance::certain;
    }
    return taken_.empty() || (leaves_one && !takes_one) ? Reliance::none : Reliance::possible;
  }

  // The config's data key that should have the stored labels. A model that is built into another one, as a language
  // model is into a search, knew its keys by other names. Then it is one of that size that fits no stored vocabulary.
  std::optional<std::string> counterpart_of(const std::string& stored_key, const LabelFingerprints& current) const {
    if (source_.keeps_data_keys() && current.contains(stored_key)) {
      return stored_key;
    }
    const auto is_near = [](const LabelFingerprint& a, const LabelFingerprint& b) {
      return std::abs(a.size() - b.size()) <= kMostAddedLabels;
    };
    const LabelFingerprint& stored = source_.labels().at(stored_key);
    std::optional<std::string> counterpart;
    for (const auto& entry : current) {
      const auto fits = [&](const LabelFingerprint& other) {
        return is_near(entry.second, other) && !entry.second.difference_from(other);
      };
      if (fits(stored)) {
        return entry.first;
      }
      if (is_near(entry.second, stored) && std::ranges::none_of(std::views::values(source_.labels()), fits)) {
        counterpart = counterpart.value_or(entry.first);
      }
    }
    return counterpart;
  }

  const WeightSource& source_;
  const std::vector<NamedParameter>& taken_;
  const LoadPurpose& purpose_;
};

}  // namespace

void check_source(const WeightSource& source, const std::vector<NamedParameter>& taken, const LoadPurpose& purpose) {
  SourceChecks(source, taken, purpose).run();
}

}  // namespace rtrain
