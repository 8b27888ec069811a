#include "checkpoint/name_mapping.h"

#include <algorithm>

namespace rtrain {
namespace {

int64_t count_placeholders(const std::string& pattern) { return std::ranges::count(pattern, '*'); }

// What stands in `name` for each `*` of the pattern; nothing if the name does not match.
std::optional<std::vector<std::string_view>> match_numbers(std::string_view pattern, std::string_view name) {
  std::vector<std::string_view> numbers;
  for (const char expected : pattern) {
    const size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    if (expected == '*' ? digits == 0 : !name.starts_with(expected)) {
      return std::nullopt;
    }
    if (expected == '*') {
      numbers.push_back(name.substr(0, digits));
    }
    name.remove_prefix(expected == '*' ? digits : 1);
  }
  return name.empty() ? std::optional(numbers) : std::nullopt;
}

}  // namespace

std::optional<TensorTransform> MappingRule::transform_for(const std::string& name) const {
  const auto numbers = match_numbers(parameter, name);
  if (!numbers) {
    return std::nullopt;
  }
  return transform.renamed([&](const std::string& pattern) {
    std::string filled;
    size_t used = 0;
    for (const char& character : pattern) {
      filled += character == '*' ? numbers->at(used++) : std::string_view(&character, 1);
    }
    return filled;
  });
}

bool matches_with_numbers(std::string_view pattern, std::string_view name) {
  return match_numbers(pattern, name).has_value();
}

std::vector<MappingRule> read_mapping_rules(const Options& mapping) {
  std::vector<MappingRule> rules;
  for (const std::string& parameter : mapping.keys()) {
    rules.push_back({mapping.where(parameter), parameter, TensorTransform::read(mapping.at(parameter))});
    for (const std::string& name : rules.back().transform.names()) {
      if (count_placeholders(name) > count_placeholders(parameter)) {
        throw mapping.error(parameter, "'{}' has a * for which the parameter's name gives no number", name);
      }
    }
  }
  std::ranges::stable_sort(rules, {}, [](const MappingRule& rule) { return count_placeholders(rule.parameter); });
  return rules;
}

}  // namespace rtrain
