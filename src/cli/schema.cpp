#include "cli/schema.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/json.h"
#include "config/registry.h"
#include "formats/output_file.h"

namespace rtrain {
namespace {

// scripts/make-schema writes it from what the built-in classes ask of their options in the tests.
constexpr const char* kRecordedSchema =
#include "config_schema.inc"
    ;

// The list of a kind's classes is in its definition twice: to offer them, and to tell them from the names of blocks.
void replace_class_lists(Value& rule, const Value& recorded, const Value& registered) {
  if (rule == recorded) {
    rule = registered;
  } else if (rule.is_list()) {
    for (Value& item : rule.as_list()) {
      replace_class_lists(item, recorded, registered);
    }
  } else if (rule.is_dict()) {
    for (auto& [key, child] : rule.as_dict()) {
      replace_class_lists(child, recorded, registered);
    }
  }
}

}  // namespace

Value config_schema(Registry& registry) {
  Value schema = parse_json(kRecordedSchema);
  Value definitions = schema.at("definitions");
  for (std::vector<std::string>& names : registry.all_names()) {
    if (names.empty()) {
      continue;
    }
    // A kind's definition has the name of its first class.
    const Value first = names.front();
    std::ranges::sort(names);
    for (auto& [name, definition] : definitions.as_dict()) {
      if (name == first) {
        const Value recorded = definition.at("properties").at("class").at("examples");
        replace_class_lists(definition, recorded, Value::list_of(names));
      }
    }
  }
  schema.set("definitions", definitions);
  return schema;
}

void print_schema() { write_file("", to_indented_json(config_schema(Registry::global())) + "\n"); }

}  // namespace rtrain
