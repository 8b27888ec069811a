#include "config/registry.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "config/config.h"

namespace rtrain {
namespace {

struct ShapeClass {
  static constexpr std::string_view kName = "shape";
  using Maker = int (*)();
  static void add_builtin(Registry& registry) {
    registry.add<ShapeClass>("square", [] { return 4; });
  }
};

struct NumberClass {
  static constexpr std::string_view kName = "number";
  using Maker = double (*)();
};

TEST_CASE("an added class stands beside the built-in ones, and a name is taken only once in each kind") {
  Registry registry;
  registry.add<ShapeClass>("triangle", [] { return 3; });
  registry.add<NumberClass>("square", [] { return 9.0; });
  CHECK(registry.names<ShapeClass>() == std::vector<std::string>{"square", "triangle"});
  CHECK(registry.find<ShapeClass>(Config::parse("class: triangle").root())() == 3);
  CHECK(registry.at<NumberClass>("square")() == 9);
  CHECK_THROWS_WITH(registry.add<ShapeClass>("square", [] { return 5; }),
                    Catch::Matchers::ContainsSubstring("there is already a shape class 'square'"));
  CHECK(registry.at<ShapeClass>("square")() == 4);
}

}  // namespace
}  // namespace rtrain
