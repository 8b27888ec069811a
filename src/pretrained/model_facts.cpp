#include "pretrained/model_facts.h"

#include <algorithm>
#include <ranges>

#include "base/json.h"
#include "base/located.h"
#include "base/take.h"
#include "checkpoint/checkpoint.h"
#include "data/vocab/tokenizer/tokenizer.h"
#include "formats/text_file.h"

namespace rtrain {
namespace {

std::pair<std::string, std::string> file_and_path_of(const std::string& key) {
  const size_t colon = key.find(':');
  return colon == std::string::npos ? std::pair(std::string("config.json"), key)
                                    : std::pair(key.substr(0, colon), key.substr(colon + 1));
}

const Value* part_of(const Value& whole, const std::string& step) {
  if (whole.is_list()) {
    const std::optional<int64_t> index = parse_integer(step);
    return index && *index >= 0 && *index < std::ssize(whole.as_list()) ? &whole.as_list()[*index] : nullptr;
  }
  return whole.is_dict() ? whole.find(step) : nullptr;
}

}  // namespace

const Value& ModelFacts::value(const std::string& key) {
  static const Value null;
  const auto [name, path] = file_and_path_of(key);
  if (!json_files_.contains(name)) {
    const std::optional<Path> file = find_(name);
    const std::string text = file ? read_text(*file) : "null";
    json_files_[name] = located([&] { return fmt::format("{}: {}", model_, name); }, [&] { return parse_json(text); });
  }
  const Value* found = &json_files_.at(name);
  for (const auto step : std::views::split(path, '.')) {
    found = found != nullptr ? part_of(*found, std::string(step.begin(), step.end())) : nullptr;
  }
  return found != nullptr ? *found : null;
}

InputError ModelFacts::error(const std::string& key, std::string_view message) const {
  const auto [name, path] = file_and_path_of(key);
  return InputError("{}: {}: {}: {}", model_, name, path, message);
}

std::string ModelFacts::chat_template() {
  if (const std::optional<Path> file = find_("chat_template.jinja")) {
    return read_text(*file);
  }
  const Value& text = value("tokenizer_config.json:chat_template");
  return text.is_string() ? text.as_string() : "";
}

const std::vector<std::string>& ModelFacts::weight_files() {
  if (weight_files_.empty()) {
    weight_files_ = find_weight_files(find_, model_);
    tensors_ = Checkpoint::read(*find_(weight_files_.front())).tensors();
  }
  return weight_files_;
}

const LazyTensor* ModelFacts::tensor(const std::string& name) {
  weight_files();
  const auto found = std::ranges::find(tensors_, name, &NamedLazyTensor::name);
  return found != tensors_.end() ? found->tensor.get() : nullptr;
}

const tokenizer::Tokenizer& ModelFacts::tokenizer() {
  if (!tokenizer_) {
    const std::optional<Path> file = find_("tokenizer.json");
    if (!file) {
      throw InputError("{} has no tokenizer.json; `save_pretrained` of the model's tokenizer writes one", model_);
    }
    tokenizer_ = std::make_shared<tokenizer::Tokenizer>(*file);
  }
  return *tokenizer_;
}

}  // namespace rtrain
