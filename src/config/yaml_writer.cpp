#include "config/yaml_writer.h"

#include <yaml-cpp/emitter.h>
#include <yaml-cpp/emittermanip.h>

#include <algorithm>

#include "base/json.h"
#include "config/tree.h"

namespace rtrain {
namespace {

bool fits_one_line(const Value& value) {
  constexpr size_t kWidth = 110;
  const auto is_scalar = [](const Value& item) { return !item.is_list() && !item.is_dict(); };
  return (value.is_list() && std::ranges::all_of(value.as_list(), is_scalar)) || to_json(value).size() <= kWidth;
}

void emit_value(YAML::Emitter& out, const Value& value, bool is_root = false) {
  if (value.is_null()) {
    out << YAML::Null;
  } else if (value.is_string()) {
    // The library quotes what YAML's syntax needs, but not text that looks like a number.
    if (config::make_scalar(value.as_string(), {})->kind != config::Tree::Kind::text) {
      out << YAML::DoubleQuoted;
    }
    out << value.as_string();
  } else if (value.is_list()) {
    out << (fits_one_line(value) ? YAML::Flow : YAML::Block) << YAML::BeginSeq;
    for (const Value& item : value.as_list()) {
      emit_value(out, item);
    }
    out << YAML::EndSeq;
  } else if (value.is_dict()) {
    out << (!is_root && fits_one_line(value) ? YAML::Flow : YAML::Block) << YAML::BeginMap;
    for (const auto& [key, item] : value.as_dict()) {
      out << YAML::Key << key.as_string() << YAML::Value;
      emit_value(out, item);
    }
    out << YAML::EndMap;
  } else {
    out << to_json(value);
  }
}

}  // namespace

std::string to_yaml(const Value& config) {
  YAML::Emitter out;
  out.SetNullFormat(YAML::LowerNull);
  emit_value(out, config, /*is_root=*/true);
  return std::string(out.c_str()) + "\n";
}

}  // namespace rtrain
