#include <array>

#include "formats/torch_file.h"
#include "formats/zip_writer.h"
#include "fuzz.h"
#include "support/scratch_folder.h"

using namespace rtrain;

// Checksums stop nearly every change to an archive, so an input that is no archive is made the pickle of one.
void try_input(std::string_view input) {
  static const test::ScratchFolder folder;
  static const std::array<std::byte, 256> storage{};
  const Path file = folder.write("input", input);
  if (!input.starts_with("PK")) {
    std::vector<ZipMember> members{{"a/data.pkl", std::as_bytes(std::span(input))}};
    for (int key = 0; key < 24; ++key) {
      members.push_back({fmt::format("a/data/{}", key), storage});
    }
    write_zip_file(file, members);
  }
  // The comparison touches every element, which shows a tensor that reaches beyond its memory.
  const Value content = read_torch_file(file);
  static_cast<void>(content == Value(content));
}
