#include "checkpoint/checkpoint_tools.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/name_summary.h"
#include "formats/checkpoint_file.h"
#include "formats/output_guard.h"

namespace rtrain {
namespace {

bool has_tensor_inside(const Value& value) {
  if (value.is_dict()) {
    return std::ranges::any_of(value.as_dict(), [](const auto& entry) { return has_tensor_inside(entry.second); });
  }
  return value.is_list() ? std::ranges::any_of(value.as_list(), has_tensor_inside) : value.is_array();
}

// A checkpoint that a tool takes a model from.
struct InputModel : StoredModel {
  InputModel(const Checkpoint& source, const std::string& key) : StoredModel(source.model(key)), checkpoint(source) {
    for (const auto& [name, value] : others) {
      if (has_tensor_inside(value)) {
        throw InputError("{}: not a model's checkpoint: '{}' is {}, where a tensor is expected; --key names a part",
                         description, excerpt(name.as_string()), value.kind());
      }
    }
    if (tensors.empty()) {
      throw InputError("{}: the file holds no model", description);
    }
    for (const auto& [name, tensor] : tensors) {
      by_name[name] = tensor.get();
    }
  }

  std::pair<int64_t, int64_t> progress() const { return {checkpoint.number("epoch"), checkpoint.number("step")}; }

  // What the output will lack, or have in another type.
  void warn_of_losses() const {
    std::set<std::string> left_out, plain;
    for (const auto& [name, value] : others) {
      left_out.insert(name.as_string());
    }
    std::map<std::string, std::set<std::string>> converted;
    for (const auto& [name, tensor] : tensors) {
      const std::string change = fmt::format("{} as {}{}", tensor->foreign_type,
                                             tensor->is_complex() ? "pairs of " : "", name_of(tensor->dtype));
      (tensor->foreign_type.empty() ? plain : converted[change]).insert(name);
    }
    if (!left_out.empty()) {
      log::warning("{}: these are no plain tensors, and are left out: {}", description,
                   summarize_names(left_out, plain));
    }
    for (const auto& [change, names] : converted) {
      log::warning("{}: reading {}: {}", description, change, summarize_names(names, plain));
    }
  }

  Checkpoint checkpoint;
  std::map<std::string, const LazyTensor*> by_name;
};

// Those of all the files together. Rows that stand for different labels have no useful mean.
LabelFingerprints common_labels(const std::vector<InputModel>& models) {
  LabelFingerprints labels;
  std::map<std::string, Path> origins;
  for (const InputModel& model : models) {
    for (const auto& [key, fingerprint] : model.labels) {
      const Path& origin = origins.try_emplace(key, model.checkpoint.file).first->second;
      if (const auto difference = fingerprint.difference_from(labels.try_emplace(key, fingerprint).first->second)) {
        const std::string text =
            fmt::format("{} and {} were trained with different vocabularies for '{}': see the id {}", origin,
                        model.checkpoint.file, excerpt(key), difference->id);
        if (difference->other_id) {
          throw InputError("{}", text);
        }
        log::warning("{}", text);
      }
    }
  }
  return labels;
}

void require_same_tensors(const InputModel& model, const InputModel& first) {
  const Path& file = model.checkpoint.file;
  for (const auto& [name, tensor] : model.tensors) {
    if (!first.by_name.contains(name)) {
      throw InputError("{} has '{}', which {} lacks", file, excerpt(name, 200), first.checkpoint.file);
    }
    if (const LazyTensor* other = first.by_name.at(name);
        other->type_name() != tensor->type_name() || other->shape != tensor->shape) {
      throw InputError("'{}' is {} {} in {}, but {} {} in {}", excerpt(name, 200), tensor->type_name(), tensor->shape,
                       file, other->type_name(), other->shape, first.checkpoint.file);
    }
  }
  for (const NamedLazyTensor& named : first.tensors) {
    if (!model.by_name.contains(named.name)) {
      throw InputError("{} lacks '{}', which {} has", file, excerpt(named.name, 200), first.checkpoint.file);
    }
  }
}

// Gives whether all that it added was finite. It goes block by block, so that the doubles take little memory.
bool add_to_sums(std::vector<double>& sums, const Array& tensor) {
  constexpr int64_t kBlock = 1 << 16;
  const Array elements = tensor.reshaped({tensor.size()});
  bool is_finite = true;
  for (int64_t begin = 0; begin < elements.size(); begin += kBlock) {
    const Array block = elements.slice(begin, std::min(begin + kBlock, elements.size())).cast(DType::float64);
    auto sum = sums.begin() + begin;
    for (const double x : block.values<double>()) {
      is_finite = is_finite && std::isfinite(x);
      *sum++ += x;
    }
  }
  return is_finite;
}

// The mean is computed when it is read, so `models` must outlive it.
LazyTensor mean_of(const std::vector<InputModel>& models, const std::string& name) {
  const LazyTensor& first = *models.front().by_name.at(name);
  // Sixteen bits could not hold what averaging gains, so those types become float32.
  const DType dtype = first.dtype == DType::float64 ? DType::float64 : DType::float32;
  const auto read = [&models, name, dtype, shape = first.shape] {
    std::vector<double> sums(element_count(shape));
    for (const InputModel& model : models) {
      if (!add_to_sums(sums, model.by_name.at(name)->read())) {
        log::warning("{}: '{}' holds inf or nan, and so will the average", model.checkpoint.file, excerpt(name, 200));
      }
    }
    for (double& sum : sums) {
      sum /= double(models.size());
    }
    return Array::of(std::move(sums), shape).cast(dtype);
  };
  return {dtype, first.shape, read};
}

LazyTensors average_tensors(const std::vector<InputModel>& models, const InputModel& latest) {
  // Names that are tied in every file stay tied.
  std::map<std::vector<const LazyTensor*>, std::shared_ptr<const LazyTensor>> means;
  LazyTensors average;
  for (const auto& [name, tensor] : latest.tensors) {
    std::vector<const LazyTensor*> terms;
    terms.reserve(models.size());
    for (const InputModel& model : models) {
      terms.push_back(model.by_name.at(name));
    }
    if (!means.contains(terms)) {
      // Counters, such as a batch norm's, have no useful mean.
      means[terms] = is_floating(tensor->dtype) ? std::make_shared<LazyTensor>(mean_of(models, name)) : tensor;
    }
    average.push_back({name, means[terms]});
  }
  return average;
}

}  // namespace

void average_checkpoints(const std::vector<Path>& files, const Path& output, const std::string& key) {
  if (files.empty()) {
    throw InputError("there are no checkpoints to average");
  }
  std::vector<InputModel> models;
  size_t latest = 0;
  for (const Path& file : files) {
    models.emplace_back(Checkpoint::read(file), key);
    require_same_tensors(models.back(), models.front());
    latest = models.back().progress() >= models[latest].progress() ? models.size() - 1 : latest;
  }
  guard_output(output, OutputKind::model);
  const Value::Dict labels = as_checkpoint_entries(common_labels(models));
  models[latest].warn_of_losses();
  const LazyTensors average = average_tensors(models, models[latest]);
  if (is_safetensors(output)) {
    write_safetensors(output, average, labels);
  } else {
    const Value model = LazyValue(average);
    Value::Dict entries{{"model", model}};
    entries.insert(entries.end(), labels.begin(), labels.end());
    // The epoch, the step and other single values.
    for (const auto& [name, value] : models[latest].checkpoint.content.outline().as_dict()) {
      if (name.is_string() && name != "model" && !value.is_dict() && !value.is_list() && !value.is_array()) {
        entries.emplace_back(name, value);
      }
    }
    write_torch_file(output, entries);
  }
  log::info("wrote the average of {} checkpoints to {}: {}", files.size(), output,
            fmt::join(std::views::transform(models, &InputModel::description), ", "));
}

void export_checkpoint(const Path& file, const Path& output, const std::string& key) {
  if (!is_safetensors(output)) {
    throw InputError("{}: the name must end in .safetensors, which is how rtrain tells the format", output);
  }
  const InputModel model(Checkpoint::read(file), key);
  guard_output(output, OutputKind::model);
  model.warn_of_losses();
  write_safetensors(output, model.tensors, as_checkpoint_entries(model.labels));
  log::info("wrote {} tensors of {} to {}", model.tensors.size(), model.description, output);
}

}  // namespace rtrain
