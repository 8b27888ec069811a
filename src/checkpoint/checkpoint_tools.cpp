#include "checkpoint/checkpoint_tools.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "formats/checkpoint_file.h"

namespace rtrain {
namespace {

// A checkpoint that a tool takes a model from.
struct InputModel {
  InputModel(const Path& file, const Path& output) {
    if (std::error_code missing; std::filesystem::equivalent(file, output, missing)) {
      throw InputError("the output {} is also an input; choose another name", output);
    }
    checkpoint = Checkpoint::read(file);
    for (const auto& [name, value] : checkpoint.parameter_dict().as_dict()) {
      if (!name.is_string() || !value.is_array()) {
        throw InputError("{}: not a model's checkpoint: {} is {}, where a tensor is expected", file,
                         excerpt(to_json(name)), value.kind());
      }
    }
    tensors = checkpoint.tensors();
    if (tensors.empty()) {
      throw InputError("{}: the file holds no model", file);
    }
    for (const auto& [name, tensor] : tensors) {
      by_name[name] = tensor.get();
    }
  }

  std::pair<int64_t, int64_t> progress() const { return {checkpoint.number("epoch"), checkpoint.number("step")}; }

  Checkpoint checkpoint;
  LazyTensors tensors;
  std::map<std::string, const LazyTensor*> by_name;
};

void require_same_tensors(const InputModel& model, const InputModel& first) {
  const Path& file = model.checkpoint.file;
  for (const auto& [name, tensor] : model.tensors) {
    if (!first.by_name.contains(name)) {
      throw InputError("{} has '{}', which {} lacks", file, excerpt(name, 200), first.checkpoint.file);
    }
    if (const LazyTensor* other = first.by_name.at(name);
        other->dtype != tensor->dtype || other->shape != tensor->shape) {
      throw InputError("'{}' is {} {} in {}, but {} {} in {}", excerpt(name, 200), name_of(tensor->dtype),
                       tensor->shape, file, name_of(other->dtype), other->shape, first.checkpoint.file);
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

void average_checkpoints(const std::vector<Path>& files, const Path& output) {
  if (files.empty()) {
    throw InputError("there are no checkpoints to average");
  }
  std::vector<InputModel> models;
  size_t latest = 0;
  for (const Path& file : files) {
    models.emplace_back(file, output);
    require_same_tensors(models.back(), models.front());
    latest = models.back().progress() >= models[latest].progress() ? models.size() - 1 : latest;
  }
  const LazyTensors average = average_tensors(models, models[latest]);
  if (is_safetensors(output)) {
    write_safetensors(output, average);
  } else {
    const Value model = LazyValue(average);
    Value::Dict entries{{"model", model}};
    // The epoch, the step and other single values.
    for (const auto& [key, value] : models[latest].checkpoint.content.outline().as_dict()) {
      if (key.is_string() && !value.is_dict() && !value.is_list() && !value.is_array()) {
        entries.emplace_back(key, value);
      }
    }
    write_torch_file(output, entries);
  }
  log::info("wrote the average of {} checkpoints to {}", files.size(), output);
}

void export_checkpoint(const Path& file, const Path& output) {
  if (!is_safetensors(output)) {
    throw InputError("{}: the name must end in .safetensors, which is how rtrain tells the format", output);
  }
  const InputModel model(file, output);
  write_safetensors(output, model.tensors);
  log::info("wrote {} tensors to {}", model.tensors.size(), output);
}

}  // namespace rtrain
