#include "formats/safetensors.h"

#include "fuzz.h"
#include "support/scratch_folder.h"

void try_input(std::string_view input) {
  static const rtrain::test::ScratchFolder folder;
  // This reads every tensor too.
  rtrain::read_safetensors(folder.write("input", input));
}
