#include <memory>

#include "cli/commands.h"
#include "cli/schema.h"
#include "runtime/classes.h"

namespace rtrain::cli {

void add_schema_command(Command program) {
  const auto config = std::make_shared<Path>();
  const Command command = program.add_command("schema", "Print a JSON Schema of configs, for completion in editors");
  command.add("CONFIG", *config, "Also offer the classes of this config's plug-ins");
  command.show_example("rtrain schema > rtrain.schema.json");
  command.on_run([config] {
    if (!config->empty()) {
      with_plugins_loaded(Config::load(*config));
    }
    print_schema();
  });
}

}  // namespace rtrain::cli
