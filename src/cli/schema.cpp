#include "cli/schema.h"

#include "formats/output_file.h"

namespace rtrain {

void print_schema() {
  OutputFile output("");
  output.write(
#include "config_schema.inc"
  );
  output.commit();
}

}  // namespace rtrain
