#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "base/json.h"
#include "config/config.h"
#include "support/scratch_folder.h"

namespace rtrain {
namespace {

using Rules = std::vector<const Value*>;
using Keys = std::vector<std::string>;

std::string text_of(const Path& file) { return (std::ostringstream() << std::ifstream(file).rdbuf()).str(); }

const Value& schema() {
  static const Value parsed = parse_json(text_of(test::fixture("../src/cli/config.schema.json")));
  return parsed;
}

// Whether the `if` of a schema's rule holds for the class of that name, or for the default one.
bool selects_class(const Value& condition, const Value* name) {
  if (name == nullptr) {
    return condition.find("required") == nullptr;
  }
  const Value& selector = condition.at("properties").at("class");
  const Value* others = selector.find("not");
  return others != nullptr ? std::ranges::count(others->at("enum").as_list(), *name) == 0
                           : *name == selector.at("const");
}

// A rule, and those of the class that the mapping names.
void add_rule(Rules& rules, const Value& rule, const Value& written) {
  rules.push_back(&rule);
  const Value* parts = rule.find("allOf");
  if (parts == nullptr || !written.is_dict()) {
    return;
  }
  const Value* name = written.find("class");
  for (const Value& part : parts->as_list()) {
    if (const Value* reference = part.find("$ref")) {
      add_rule(rules, schema().at("definitions").at(Path(reference->as_string()).filename().string()), written);
    } else if (selects_class(part.at("if"), name)) {
      add_rule(rules, part.at("then"), written);
    }
  }
}

Rules rules_below(const Rules& rules, const std::string& key, const Value& written) {
  Rules below;
  for (const Value* rule : rules) {
    const Value* named = rule->find("properties");
    for (const Value* found :
         {named != nullptr ? named->find(key) : nullptr, rule->find("additionalProperties"), rule->find("items")}) {
      if (found != nullptr) {
        add_rule(below, *found, written);
      }
    }
  }
  return below;
}

void find_unoffered(const Rules& rules, const Value& written, const std::string& path, const Value* blocks,
                    Keys& unoffered) {
  if (written.is_list()) {
    for (const Value& item : written.as_list()) {
      find_unoffered(rules_below(rules, "", item), item, path, blocks, unoffered);
    }
  } else if (written.is_dict() && path != ".vars") {
    const Value* name = written.find("class");
    if (blocks != nullptr && name != nullptr && name->is_string() && blocks->find(name->as_string()) != nullptr) {
      return;  // A block's options are the user's own.
    }
    for (const auto& [key, child] : written.as_dict()) {
      const Rules below = rules_below(rules, key.as_string(), child);
      if (below.empty()) {
        unoffered.push_back(path + "." + key.as_string());
      } else {
        find_unoffered(below, child, path + "." + key.as_string(), blocks, unoffered);
      }
    }
  }
}

Keys unoffered_keys(const Config& config) {
  const Value written = config.resolved();
  Keys unoffered;
  find_unoffered({&schema()}, written, "", written.find("blocks"), unoffered);
  return unoffered;
}

TEST_CASE("the schema offers a class its own options only") {
  const Config config = Config::parse("network: {a: {class: linear, out_dim: 3, filter_size: 3}}\nbatchsize: 1");
  CHECK(unoffered_keys(config) == Keys{".network.a.filter_size", ".batchsize"});
}

TEST_CASE("the schema offers every key of the recipes and reference cases; if not, run scripts/make-schema") {
  int64_t checked = 0;
  for (const char* folder : {"reference", "../configs"}) {
    for (const Path& file : std::filesystem::recursive_directory_iterator(test::fixture(folder))) {
      const bool is_refused = text_of(file.parent_path() / "case.json").find("\"exit\": 2") != std::string::npos;
      if (file.extension() == ".yaml" && !is_refused) {
        CAPTURE(file.string());
        const Keys unoffered = unoffered_keys(Config::load(file));
        CAPTURE(unoffered);
        CHECK(unoffered.empty());
        ++checked;
      }
    }
  }
  CHECK(checked > 100);
}

}  // namespace
}  // namespace rtrain
