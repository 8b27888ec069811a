#include "checkpoint/checkpoint.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/located.h"
#include "base/text.h"
#include "formats/checkpoint_file.h"

namespace rtrain {
namespace {

constexpr auto kOtherModelKeys =
    std::to_array<const char*>({"state_dict", "model_state_dict", "model_state", "module", "net"});

// Whether most of its entries are tensors.
bool is_state_dict(const Value& value) {
  const auto is_tensor = [](const auto& entry) { return entry.first.is_string() && entry.second.is_array(); };
  return value.is_dict() && 2 * std::ranges::count_if(value.as_dict(), is_tensor) > std::ssize(value.as_dict());
}

// With dots, for those one level further down.
std::vector<std::string> state_dict_keys(const Value& dict, int levels = 2) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : dict.as_dict()) {
    if (key.is_string() && is_state_dict(value)) {
      keys.push_back(key.as_string());
    } else if (key.is_string() && value.is_dict() && levels > 1) {
      for (const std::string& inner : state_dict_keys(value, levels - 1)) {
        keys.push_back(fmt::format("{}.{}", key.as_string(), inner));
      }
    }
  }
  return keys;
}

const Value* find_nested_dict(const Value& dict, const std::string& key) {
  if (const Value* found = dict.find(key); found != nullptr && found->is_dict()) {
    return found;
  }
  const size_t dot = key.find('.');
  const Value* outer = dot == std::string::npos ? nullptr : find_nested_dict(dict, key.substr(0, dot));
  return outer == nullptr ? nullptr : find_nested_dict(*outer, key.substr(dot + 1));
}

// Nothing for the top level. It stays "model" if the file has no clear place for one.
std::optional<std::string> find_model_key(const Value& outline) {
  const bool is_optimizer_file = outline.find("param_names") != nullptr;
  if (find_nested_dict(outline, "model") != nullptr || is_optimizer_file) {
    return "model";
  }
  const std::vector<std::string> keys = state_dict_keys(outline);
  if (const auto known = std::ranges::find_first_of(kOtherModelKeys, keys); known != kOtherModelKeys.end()) {
    return *known;
  }
  if (is_state_dict(outline) || outline.as_dict().empty()) {
    return std::nullopt;
  }
  return keys.size() == 1 ? keys.front() : "model";
}

// What the reader has put in place of an object that it does not build, such as "<my_models.Net>".
std::string advice_on_object(const Value* value) {
  if (value == nullptr || !value->is_string() || !value->as_string().starts_with('<')) {
    return "";
  }
  return fmt::format("; it holds a whole object {}, which only Python can rebuild, so save its state_dict()",
                     excerpt(value->as_string(), 200));
}

}  // namespace

Checkpoint Checkpoint::read(const Path& file) {
  Checkpoint checkpoint{file, open_checkpoint_file(file)};
  if (const Value& outline = checkpoint.content.outline(); !outline.is_dict()) {
    throw InputError("{}: a checkpoint is a dict, but this is not one{}", file, advice_on_object(&outline));
  }
  return checkpoint;
}

StoredModel Checkpoint::model(const std::optional<std::string>& key) const {
  const Value& outline = content.outline();
  const std::optional<std::string> place = is_safetensors(file) ? std::nullopt
                                           : key == "model"     ? find_model_key(outline)
                                                                : key;
  const Value* dict = place ? find_nested_dict(outline, *place) : &outline;
  if (dict == nullptr) {
    const std::vector<std::string> keys = state_dict_keys(outline);
    throw InputError("{} has no parameters under the key '{}'{}", file, *place,
                     keys.empty() ? advice_on_object(outline.find(*place))
                                  : fmt::format("; it has tensors under {}, which a preload's checkpoint_key or a "
                                                "tool's --key can name",
                                                excerpt(fmt::to_string(fmt::join(keys, ", ")), 200)));
  }
  StoredModel model{place && place != key ? fmt::format("{} (key '{}')", file, excerpt(*place)) : file.string(),
                    content.tensors_in(*dict),
                    {},
                    located([&] { return file; }, [&] { return fingerprints_in(outline); })};
  for (const auto& [name, value] : dict->as_dict()) {
    const bool is_header = dict == &outline && (name == kLabelFingerprintsKey || value.is_number());
    if (!is_header && !(name.is_string() && value.is_array())) {
      model.others.emplace_back(name.is_string() ? name : Value(to_json(name)), value);
    }
  }
  return model;
}

int64_t Checkpoint::number(const std::string& key) const {
  const Value* value = content.outline().find(key);
  return value != nullptr && value->is_int() ? value->as_int() : 0;
}

Value Checkpoint::training_state() const {
  Value::Dict entries;
  for (const auto& entry : content.outline().as_dict()) {
    if (entry.first.is_string() && entry.first.as_string() != "model") {
      entries.emplace_back(entry.first, content.at(entry.first));
    }
  }
  return entries;
}

}  // namespace rtrain
