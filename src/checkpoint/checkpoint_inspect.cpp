#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/finite_statistics.h"
#include "base/json.h"
#include "base/text.h"
#include "checkpoint/checkpoint_tools.h"
#include "checkpoint/label_fingerprint.h"
#include "formats/checkpoint_file.h"
#include "formats/output_file.h"

namespace rtrain {
namespace {

// Everything in a file, under dotted names. A model's tensors have the names that a config uses.
class Inventory {
 public:
  explicit Inventory(LazyValue content) : content_(std::move(content)) {
    const Value& outline = content_.outline();
    const Value* model = outline.is_dict() ? outline.find("model") : nullptr;
    model_ = model != nullptr && model->is_dict() ? model : nullptr;
    add(outline, "");
  }

  std::string json() const {
    Value::List tensors;
    for (const Tensor& tensor : tensors_) {
      const FiniteStatistics& numbers = tensor.statistics;
      tensors.emplace_back(Value::Dict{{"name", tensor.name},
                                       {"shape", Value::list_of(tensor.shape)},
                                       {"dtype", tensor.type},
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
    std::vector<TableRow> rows{{"name", "shape", "dtype", "min", "max", "mean", "stddev", "non-finite", ""}};
    for (const Tensor& tensor : tensors_) {
      const FiniteStatistics& numbers = tensor.statistics;
      const auto digits = [](double number) { return fmt::format("{:.4g}", number); };
      rows.push_back({printable(tensor.name), fmt::format("{}", tensor.shape), tensor.type, digits(numbers.min),
                      digits(numbers.max), digits(numbers.mean), digits(numbers.stddev),
                      std::to_string(numbers.non_finite),
                      tensor.is_alias() ? "same as " + printable(tensor.first_name) : ""});
    }
    return fmt::format("{}{}{}\n{} tensors, {} elements, {} not finite\n", text, text.empty() ? "" : "\n",
                       as_table(rows, "<<<>>>>><"), tensors_.size(), elements_, non_finite_);
  }

 private:
  struct Tensor {
    std::string name;
    // The first name of the same elements.
    std::string first_name;
    std::string type;
    Shape shape;
    FiniteStatistics statistics;

    bool is_alias() const { return first_name != name; }
  };
  static std::string printable(std::string_view name) { return excerpt(name, 200); }

  static bool is_plain(const Value& value) { return !value.is_array() && !value.is_list() && !value.is_dict(); }

  void add(const Value& value, const std::string& name) {
    const std::string prefix = name.empty() || &value == model_ ? "" : name + ".";
    if (value.is_array()) {
      add_tensor(*content_.tensor(value), name);
    } else if (name == kLabelFingerprintsKey) {
      for (const auto& [key, fingerprint] : fingerprints_in(content_.outline())) {
        values_.emplace_back(prefix + key, fmt::format("{} labels", fingerprint.size()));
      }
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

  static Array numbers_of(const LazyTensor& tensor) {
    Array array = tensor.read();
    if (tensor.foreign_type != "uint64") {
      return array;
    }
    const std::span<int64_t> bits = array.values<int64_t>();
    std::vector<double> numbers(bits.size());
    std::ranges::transform(bits, numbers.begin(), [](int64_t number) { return double(uint64_t(number)); });
    return Array::of(std::move(numbers));
  }

  void add_tensor(const LazyTensor& tensor, const std::string& name) {
    const auto [first, is_new] = first_rows_.try_emplace(&tensor, tensors_.size());
    if (is_new) {
      const Shape shape(tensor.shape.begin(), tensor.shape.end() - (tensor.is_complex() ? 1 : 0));
      tensors_.push_back({name, name, tensor.type_name(), shape, FiniteStatistics(numbers_of(tensor))});
      elements_ += element_count(shape);
      non_finite_ += tensors_.back().statistics.non_finite;
    } else {
      tensors_.push_back(tensors_[first->second]);
      tensors_.back().name = name;
    }
  }

  LazyValue content_;
  const Value* model_;
  // Where each tensor first stands in `tensors_`.
  std::map<const LazyTensor*, size_t> first_rows_;
  Value::Dict values_;
  std::vector<Tensor> tensors_;
  int64_t elements_ = 0;
  int64_t non_finite_ = 0;
};

}  // namespace

void inspect_checkpoint(const Path& file, bool as_json) {
  const Inventory inventory(open_checkpoint_file(file));
  write_file({}, as_json ? inventory.json() : inventory.text());
}

}  // namespace rtrain
