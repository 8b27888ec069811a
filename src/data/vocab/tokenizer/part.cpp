#include "data/vocab/tokenizer/part.h"

#include "base/text.h"

namespace rtrain::tokenizer {

Part Part::operator[](std::string_view key) const {
  static const Value null;
  if (*this && !value_->is_dict()) {
    throw error(fmt::format("expected a dict, found {}", value_->kind()));
  }
  const Value* found = *this ? value_->find(key) : nullptr;
  return Part(found != nullptr ? *found : null, place_.empty() ? std::string(key) : fmt::format("{}.{}", place_, key));
}

std::vector<Part> Part::items() const {
  std::vector<Part> parts;
  for (const Value& item : *read([&] { return &value_->as_list(); })) {
    parts.emplace_back(item, fmt::format("{}[{}]", place_, parts.size()));
  }
  return parts;
}

std::string Part::text() const {
  return read([&] { return value_->as_string(); });
}

int64_t Part::number() const {
  return read([&] { return value_->as_int(); });
}

bool Part::flag(bool fallback) const {
  return *this ? read([&] { return value_->as_bool(); }) : fallback;
}

Pattern Part::pattern() const {
  const Part expression = (*this)["Regex"];
  const std::string source = (expression ? expression : (*this)["String"]).text();
  return read([&] { return expression ? Pattern::regex(source) : Pattern::literal(source); });
}

InputError Part::error(std::string_view message) const {
  return InputError("{}{}{}", place_, place_.empty() ? "" : ": ", message);
}

InputError Part::unsupported() const { return error(fmt::format("'{}' is not supported", excerpt(text()))); }

}  // namespace rtrain::tokenizer
