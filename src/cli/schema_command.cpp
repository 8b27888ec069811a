#include "cli/commands.h"
#include "cli/schema.h"

namespace rtrain::cli {

void add_schema_command(Command program) {
  program.add_command("schema", "Print a JSON Schema of configs, for completion in editors").on_run(print_schema);
}

}  // namespace rtrain::cli
