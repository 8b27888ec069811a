#include "checkpoint/checkpoint_tools.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/checkpoint_content.h"
#include "formats/checkpoint_file.h"

namespace rtrain {
namespace {

// The entry "model" of a checkpoint, or all of a bare state_dict.
const Value& model_in(const Value& content, const Path& file) {
  const Value* entry = find_entry(content, "model");
  const Value& model = entry != nullptr && entry->is_dict() ? *entry : content;
  if (!model.is_dict() || model.as_dict().empty()) {
    throw InputError("{}: the file holds no model", file);
  }
  for (const auto& [name, tensor] : model.as_dict()) {
    if (!name.is_string() || !tensor.is_array()) {
      throw InputError("{}: not a model's checkpoint: {} is {}, where a tensor is expected", file,
                       excerpt(to_json(name)), tensor.kind());
    }
  }
  return model;
}

void refuse_to_overwrite(const Path& input, const Path& output) {
  if (std::error_code missing; std::filesystem::equivalent(input, output, missing)) {
    throw InputError("the output {} is also an input; choose another name", output);
  }
}

// Takes one checkpoint at a time, so that only the sums and the latest stay in memory.
class Average {
 public:
  void add(const Path& file) {
    Value content = read_checkpoint_file(file);
    const Value::Dict& model = model_in(content, file).as_dict();
    if (count_++ == 0) {
      first_file_ = file;
    }
    Aliases aliases;
    for (const auto& [name, tensor] : model) {
      add_tensor(name.as_string(), tensor.as_array(), aliases.first_name(name.as_string(), tensor.as_array()), file);
    }
    for (const auto& [name, sum] : sums_) {
      if (sum.count != count_) {
        throw InputError("{} lacks '{}', which {} has", file, excerpt(name, 200), first_file_);
      }
    }
    if (count_ == 1 || progress(content) >= progress(latest_)) {
      latest_ = std::move(content);
    }
  }

  Value model() const {
    std::map<std::string, Array> means;
    Value::Dict model;
    for (const auto& [name, latest] : model_in(latest_, first_file_).as_dict()) {
      const Sum& sum = sums_.at(name.as_string());
      if (!means.contains(sum.first_name)) {
        // Counters, such as a batch norm's, have no useful mean.
        means[sum.first_name] = is_floating(sum.dtype) ? mean(sum) : latest.as_array();
      }
      model.emplace_back(name, means.at(sum.first_name));
    }
    return model;
  }

  // With the latest file's epoch, step and other single values.
  Value checkpoint() const {
    Value::Dict entries{{"model", model()}};
    for (const auto& [key, value] : latest_.as_dict()) {
      if (!value.is_dict() && !value.is_list() && !value.is_array()) {
        entries.emplace_back(key, value);
      }
    }
    return entries;
  }

 private:
  struct Sum {
    DType dtype;
    Shape shape;
    // Its own name, unless it is the same tensor as that one in every file.
    std::string first_name;
    std::vector<double> total{};
    int64_t count = 0;
  };

  static std::pair<int64_t, int64_t> progress(const Value& content) {
    const auto number = [&](const char* key) {
      const Value* value = find_entry(content, key);
      return value != nullptr && value->is_int() ? value->as_int() : 0;
    };
    return {number("epoch"), number("step")};
  }

  void add_tensor(const std::string& name, const Array& tensor, const std::string& first_name, const Path& file) {
    if (count_ > 1 && !sums_.contains(name)) {
      throw InputError("{} has '{}', which {} lacks", file, excerpt(name, 200), first_file_);
    }
    Sum& sum = sums_.try_emplace(name, Sum{tensor.dtype(), tensor.shape(), first_name}).first->second;
    if (sum.dtype != tensor.dtype() || sum.shape != tensor.shape()) {
      throw InputError("'{}' is {} {} in {}, but {} {} in {}", excerpt(name, 200), name_of(tensor.dtype()),
                       tensor.shape(), file, name_of(sum.dtype), sum.shape, first_file_);
    }
    sum.first_name = sum.first_name == first_name ? first_name : name;
    ++sum.count;
    const Array wide = tensor.cast(DType::float64);
    const std::span<const double> values = wide.values<double>();
    if (!std::ranges::all_of(values, [](double x) { return std::isfinite(x); })) {
      log::warning("{}: '{}' holds inf or nan, and so will the average", file, excerpt(name, 200));
    }
    sum.total.resize(values.size());
    std::ranges::transform(sum.total, values, sum.total.begin(), std::plus());
  }

  // Sixteen bits could not hold what averaging gains, so those types become float32.
  static Array mean(const Sum& sum) {
    std::vector<double> means = sum.total;
    for (double& x : means) {
      x /= double(sum.count);
    }
    return Array::of(std::move(means), sum.shape).cast(sum.dtype == DType::float64 ? DType::float64 : DType::float32);
  }

  int64_t count_ = 0;
  Path first_file_;
  Value latest_;
  std::map<std::string, Sum> sums_;
};

}  // namespace

void average_checkpoints(const std::vector<Path>& files, const Path& output) {
  if (files.empty()) {
    throw InputError("there are no checkpoints to average");
  }
  Average average;
  for (const Path& file : files) {
    refuse_to_overwrite(file, output);
    average.add(file);
  }
  if (is_safetensors(output)) {
    write_safetensors(output, average.model());
  } else {
    write_torch_file(output, average.checkpoint());
  }
  log::info("wrote the average of {} checkpoints to {}", files.size(), output);
}

void export_checkpoint(const Path& file, const Path& output) {
  refuse_to_overwrite(file, output);
  if (!is_safetensors(output)) {
    throw InputError("{}: the name must end in .safetensors, which is how rtrain tells the format", output);
  }
  const Value content = read_checkpoint_file(file);
  const Value& model = model_in(content, file);
  write_safetensors(output, model);
  log::info("wrote {} tensors to {}", model.as_dict().size(), output);
}

}  // namespace rtrain
