#include "runtime/classes.h"

#include "config/plugins.h"
#include "graph/node.h"
#include "nn/classes.h"
#include "search/classes.h"

namespace rtrain {

Registry& all_classes() {
  static Registry& registry = []() -> Registry& {
    Registry& classes = Registry::global();
    register_nn_classes(classes);
    register_search_classes(classes);
    classes.expect_from_part<NodeClass>("python", "python");
    classes.expect_from_part<LossClass>("python", "python");
    return classes;
  }();
  return registry;
}

Config with_plugins_loaded(Config config) {
  load_plugins(config.root(), all_classes());
  return config;
}

}  // namespace rtrain
