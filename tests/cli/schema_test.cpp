#include "cli/schema.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "config/registry.h"
#include "data/datasets/classes.h"

namespace rtrain {
namespace {

TEST_CASE("the schema lists a class that was added to the registry, beside the built-in ones") {
  Registry registry;
  const std::string first = registry.names<DatasetClass>().front();
  const auto listed = [&] {
    const Value schema = config_schema(registry);
    return schema.at("definitions").at(first).at("properties").at("class").at("examples").as_strings();
  };
  std::vector<std::string> expected = listed();
  CHECK(std::ranges::count(expected, "LmDataset") == 1);

  registry.add<DatasetClass>("MyDataset", {});
  expected.emplace_back("MyDataset");
  std::ranges::sort(expected);
  CHECK(listed() == expected);
}

}  // namespace
}  // namespace rtrain
