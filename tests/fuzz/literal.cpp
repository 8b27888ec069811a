#include "formats/literal.h"

#include "fuzz.h"

using namespace rtrain;

void try_input(std::string_view input) {
  const std::string written = to_literal(parse_literal(input, "input", {.epoch_data = true}));
  try {
    require(to_literal(parse_literal(written, "written")) == written);
  } catch (const InputError&) {
    require(false);
  }
}
