#include "cli/checkpoint_tools.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <tuple>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "formats/format_version.h"
#include "formats/output_file.h"
#include "formats/safetensors.h"
#include "formats/torch_file.h"

namespace rtrain {
namespace {

bool is_safetensors(const Path& file) { return file.extension() == ".safetensors"; }

Value read_checkpoint(const Path& file) {
  Value content = is_safetensors(file) ? read_safetensors(file) : read_torch_file(file);
  require_known_format(content, file);
  return content;
}

const Value* find_entry(const Value& content, const char* key) {
  return content.is_dict() ? content.find(key) : nullptr;
}

// Tells for each tensor the first name under which the same elements stood.
class Aliases {
 public:
  const std::string& first_name(const std::string& name, const Array& tensor) {
    const void* identity = tensor.size() > 0 ? tensor.data() : &tensor;
    return names_.try_emplace({identity, tensor.dtype(), tensor.shape()}, name).first->second;
  }

 private:
  std::map<std::tuple<const void*, DType, Shape>, std::string> names_;
};

// Over the finite values; NaN if there are none.
struct Statistics {
  explicit Statistics(const Array& tensor) {
    const Array wide = tensor.cast(DType::float64);
    double sum = 0;
    for (const double x : wide.values<double>()) {
      if (std::isfinite(x)) {
        sum += x;
        min = std::fmin(min, x);
        max = std::fmax(max, x);
      } else {
        ++non_finite;
      }
    }
    if (const auto finite = double(wide.size() - non_finite); finite > 0) {
      mean = sum / finite;
      double squares = 0;
      for (const double x : wide.values<double>()) {
        squares += std::isfinite(x) ? (x - mean) * (x - mean) : 0;
      }
      stddev = std::sqrt(squares / finite);
    }
  }

  static constexpr double kNone = std::numeric_limits<double>::quiet_NaN();
  double min = kNone;
  double max = kNone;
  double mean = kNone;
  double stddev = kNone;
  int64_t non_finite = 0;
};

// Everything in a file, under dotted names. A model's tensors have the names that a config uses.
class Inventory {
 public:
  explicit Inventory(const Value& content) {
    const Value* model = find_entry(content, "model");
    model_ = model != nullptr && model->is_dict() ? model : nullptr;
    add(content, "");
  }

  std::string json() const {
    Value::List tensors;
    for (const Tensor& tensor : tensors_) {
      const Statistics& numbers = tensor.statistics;
      tensors.emplace_back(Value::Dict{{"name", tensor.name},
                                       {"shape", Value::list_of(tensor.array.shape())},
                                       {"dtype", name_of(tensor.array.dtype())},
                                       {"min", numbers.min},
                                       {"max", numbers.max},
                                       {"mean", numbers.mean},
                                       {"stddev", numbers.stddev},
                                       {"non_finite", numbers.non_finite},
                                       {"same_as", tensor.is_alias() ? Value(tensor.first_name) : Value()}});
    }
    return to_json(Value::Dict{
               {"values", values_}, {"tensors", tensors}, {"num_elements", elements_}, {"non_finite", non_finite_}}) +
           "\n";
  }

  std::string text() const {
    std::string text;
    for (const auto& [name, value] : values_) {
      text += fmt::format("{}: {}\n", printable(name.as_string()), excerpt(to_json(value), 100));
    }
    std::vector<Row> rows{{"name", "shape", "dtype", "min", "max", "mean", "stddev", "non-finite", ""}};
    for (const Tensor& tensor : tensors_) {
      const Statistics& numbers = tensor.statistics;
      const auto digits = [](double number) { return fmt::format("{:.4g}", number); };
      rows.push_back({printable(tensor.name), fmt::format("{}", tensor.array.shape()),
                      std::string(name_of(tensor.array.dtype())), digits(numbers.min), digits(numbers.max),
                      digits(numbers.mean), digits(numbers.stddev), std::to_string(numbers.non_finite),
                      tensor.is_alias() ? "same as " + printable(tensor.first_name) : ""});
    }
    return fmt::format("{}{}{}\n{} tensors, {} elements, {} not finite\n", text, text.empty() ? "" : "\n", table(rows),
                       tensors_.size(), elements_, non_finite_);
  }

 private:
  struct Tensor {
    std::string name;
    std::string first_name;
    Array array;
    Statistics statistics;

    bool is_alias() const { return first_name != name; }
  };
  using Row = std::array<std::string, 9>;

  static std::string printable(std::string_view name) { return excerpt(name, 200); }

  static std::string table(const std::vector<Row>& rows) {
    constexpr size_t kFirstNumber = 3;
    std::array<size_t, Row().size()> widths{};
    for (const Row& row : rows) {
      for (size_t i = 0; i + 1 < row.size(); ++i) {
        widths[i] = std::max(widths[i], row[i].size());
      }
    }
    std::string text;
    for (const Row& row : rows) {
      for (size_t i = 0; i < row.size(); ++i) {
        text +=
            i < kFirstNumber ? fmt::format("{:<{}}  ", row[i], widths[i]) : fmt::format("{:>{}}  ", row[i], widths[i]);
      }
      text.erase(text.find_last_not_of(' ') + 1) += '\n';
    }
    return text;
  }

  static bool is_plain(const Value& value) { return !value.is_array() && !value.is_list() && !value.is_dict(); }

  void add(const Value& value, const std::string& name) {
    const std::string prefix = name.empty() || &value == model_ ? "" : name + ".";
    if (value.is_array()) {
      add_tensor(value.as_array(), name);
    } else if (value.is_dict()) {
      for (const auto& [key, item] : value.as_dict()) {
        add(item, prefix + (key.is_string() ? key.as_string() : to_json(key)));
      }
    } else if (value.is_list() && !std::ranges::all_of(value.as_list(), is_plain)) {
      for (size_t i = 0; i < value.as_list().size(); ++i) {
        add(value.as_list()[i], prefix + std::to_string(i));
      }
    } else {
      values_.emplace_back(name, value);
    }
  }

  void add_tensor(const Array& array, const std::string& name) {
    tensors_.push_back({name, aliases_.first_name(name, array), array, Statistics(array)});
    if (!tensors_.back().is_alias()) {
      elements_ += array.size();
      non_finite_ += tensors_.back().statistics.non_finite;
    }
  }

  const Value* model_;
  Aliases aliases_;
  Value::Dict values_;
  std::vector<Tensor> tensors_;
  int64_t elements_ = 0;
  int64_t non_finite_ = 0;
};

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
    Value content = read_checkpoint(file);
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

void inspect_checkpoint(const Path& file, bool as_json) {
  const Value content = read_checkpoint(file);
  const Inventory inventory(content);
  write_file({}, as_json ? inventory.json() : inventory.text());
}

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
  const Value content = read_checkpoint(file);
  const Value& model = model_in(content, file);
  write_safetensors(output, model);
  log::info("wrote {} tensors to {}", model.as_dict().size(), output);
}

}  // namespace rtrain
