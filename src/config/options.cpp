#include "config/options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "config/config_node.h"
#include "config/recorder.h"

namespace rtrain {
namespace {

using Kind = config::Tree::Kind;

InputError unread_key(ConfigNode& map, const std::string& key, const ConfigNode& child) {
  std::vector<std::string> known = map.known_keys();
  if (std::ranges::count(known, key) > 0) {
    return InputError("{}: this key has no effect together with the others; remove it", child.where());
  }
  std::string hint = suggestion(key, known);
  if (key.ends_with(')')) {
    hint = config::kQuotingHint;
  } else if (key.find(':') != std::string::npos) {
    hint = "; YAML needs a space after the colon";
  } else if (hint.empty() && !known.empty()) {
    std::ranges::sort(known);
    hint = fmt::format("; known here are {}", excerpt(fmt::format("{}", fmt::join(known, ", ")), 300));
  }
  return InputError("{}: unknown key{}", child.where(), hint);
}

void reject_unread_below(ConfigNode& node) {
  if (node.is_read_whole) {
    return;
  }
  const auto& children = node.children();
  for (size_t i = 0; i < children.size(); ++i) {
    if (node.tree().kind == Kind::map && !children[i]->is_read) {
      throw unread_key(node, node.tree().children[i].key, *children[i]);
    }
    if (!children[i]->is_skipped) {
      reject_unread_below(*children[i]);
    }
  }
}

std::vector<std::string> written_keys(const ConfigNode& map) {
  std::vector<std::string> result;
  result.reserve(map.tree().children.size());
  for (const config::Tree::Child& child : map.tree().children) {
    result.push_back(child.key);
  }
  return result;
}

// Records the default, and says whether it applies.
template <typename T>
bool falls_back(const Options& options, const ConfigNode& map, std::string_view key, const std::optional<T>& fallback) {
  if (fallback) {
    config::record(map, key, "default", *fallback);
  }
  return fallback && !options.find(key);
}

template <typename T>
T value_or(const Options& options, const ConfigNode& map, std::string_view key, const T& fallback) {
  return falls_back<T>(options, map, key, fallback) ? fallback : options.get<T>(key);
}

std::string chosen(const Options& options, const ConfigNode& node, std::string_view key, std::string word,
                   const std::vector<std::string>& words) {
  if (std::ranges::count(words, word) == 0) {
    const std::string near = suggestion(word, words);
    throw options.error(key, "unknown {} '{}'{}", key == "class" ? "class" : "value", excerpt(word),
                        near.empty() ? fmt::format("; expected one of {}", fmt::join(words, ", ")) : near);
  }
  config::record(node, key, "chosen", word);
  return word;
}

}  // namespace

bool Options::has(std::string_view key) const { return node_->ask_for(key) != nullptr; }

std::vector<std::string> Options::keys() const {
  config::record(*node_, "free_keys");
  return written_keys(*node_);
}

Setting Options::key(std::string_view key) const {
  const std::shared_ptr<ConfigNode> child = node_->ask_for(key);
  const config::TreePtr text = config::make_text(std::string(key), (child ? child : node_)->origin);
  return Setting(
      std::make_shared<ConfigNode>(config::Bound{text, node_->value.scope}, config::join_path(node_->path, key)));
}

Setting Options::at(std::string_view key) const {
  if (const std::shared_ptr<ConfigNode> child = node_->ask_for(key)) {
    child->is_read = true;
    return Setting(child);
  }
  const std::vector<std::string> known = node_->known_keys();
  std::vector<std::string> unknown = written_keys(*node_);
  std::erase_if(unknown, [&](const std::string& written) { return std::ranges::count(known, written) > 0; });
  if (const std::string near = nearest(key, unknown); !near.empty()) {
    throw error(near, "a required key is missing; did you mean '{}' in place of '{}'?", key, excerpt(near));
  }
  throw error(key, "this required key is missing");
}

std::optional<Setting> Options::find(std::string_view key) const {
  if (!has(key)) {
    return std::nullopt;
  }
  Setting setting = at(key);
  return setting.is_null() ? std::nullopt : std::optional(std::move(setting));
}

bool Options::get(std::string_view key, bool fallback) const { return value_or(*this, *node_, key, fallback); }
int64_t Options::get(std::string_view key, int64_t fallback) const { return value_or(*this, *node_, key, fallback); }
double Options::get(std::string_view key, double fallback) const { return value_or(*this, *node_, key, fallback); }
std::string Options::get(std::string_view key, const std::string& fallback) const {
  return value_or(*this, *node_, key, fallback);
}

int64_t Options::at_least(std::string_view key, int64_t least, std::optional<int64_t> fallback) const {
  return falls_back(*this, *node_, key, fallback) ? *fallback : at(key).at_least(least);
}

double Options::between(std::string_view key, double low, double high, std::optional<double> fallback) const {
  if (falls_back(*this, *node_, key, fallback)) {
    return *fallback;
  }
  const auto number = get<double>(key);
  if (!(number >= low && number <= high)) {
    throw error(key, "must be between {} and {}, but is {}", low, high, number);
  }
  return number;
}

std::string Options::choice(std::string_view key, const std::vector<std::string>& words,
                            const std::optional<std::string>& fallback) const {
  config::record(*node_, key, "choices", Value::list_of(words));
  if (falls_back(*this, *node_, key, fallback)) {
    return *fallback;
  }
  return chosen(*this, *node_, key, get<std::string>(key), words);
}

std::string Options::choice_in_any_case(std::string_view key, const std::vector<std::string>& words) const {
  config::record(*node_, key, "choices", Value::list_of(words));
  auto word = get<std::string>(key);
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  return chosen(*this, *node_, key, word, words);
}

std::vector<std::string> Options::strings(std::string_view key) const {
  std::vector<std::string> result;
  if (const std::optional<Setting> setting = find(key)) {
    for (const Setting& item : setting->one_or_many()) {
      result.push_back(item.as<std::string>());
    }
  }
  return result;
}

std::vector<Path> Options::paths(std::string_view key) const {
  const Setting setting = at(key);
  return setting.is_list() ? setting.as<std::vector<Path>>() : std::vector{setting.as<Path>()};
}

Options Options::child_or_empty(std::string_view key) const {
  if (const std::optional<Setting> setting = find(key)) {
    return setting->options();
  }
  const config::Bound empty{config::make_map({}, node_->origin), node_->value.scope};
  return Options(std::make_shared<ConfigNode>(empty, config::join_path(node_->path, key)));
}

void Options::skip(std::string_view key) const {
  if (const std::shared_ptr<ConfigNode> child = node_->ask_for(key)) {
    child->is_read = true;
    child->is_skipped = true;
  }
}

void Options::reject_unread() const { reject_unread_below(*node_); }

std::string Options::where(std::string_view key) const {
  const config::TreePtr child = node_->tree().find(key);
  return (child ? child->origin : node_->origin).where(config::join_path(node_->path, key));
}

}  // namespace rtrain
