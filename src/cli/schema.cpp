#include "cli/schema.h"

#include "formats/output_file.h"

namespace rtrain {

void print_schema() {
  write_file("",
#include "config_schema.inc"
  );
}

}  // namespace rtrain
