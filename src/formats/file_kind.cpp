#include "formats/file_kind.h"

#include <fstream>

#include "base/error.h"

namespace rtrain {
namespace {

std::string head_of(const Path& file) {
  if (std::error_code unreadable; !is_regular_file(file, unreadable)) {
    return "";
  }
  std::string head(kTellingBytes, '\0');
  head.resize(std::ifstream(file, std::ios::binary).read(head.data(), std::ssize(head)).gcount());
  return head;
}

}  // namespace

std::string kind_of_file(const Path& file) { return kind_of_bytes(head_of(file)); }

void refuse_other_kind(const Path& file, std::string_view expected) {
  const std::string head = head_of(file);
  std::string kind = kind_of_bytes(head);
  if (kind.empty() && !head.empty() && could_be_text(head)) {
    kind = is_bliss_corpus(head) ? "a Bliss XML corpus" : "text";
  }
  if (!kind.empty() && kind != expected) {
    throw InputError("{}: expected {}, but it is {}", file, expected, kind);
  }
}

}  // namespace rtrain
