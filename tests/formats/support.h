#pragma once

#include <sys/resource.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string>
#include <string_view>

#include "base/error.h"
#include "formats/input_stream.h"
#include "formats/output_file.h"
#include "support/scratch_folder.h"

// The expression throws an InputError whose message holds `part`.
#define CHECK_REFUSED(expression, part)                \
  CHECK_THROWS_MATCHES(expression, rtrain::InputError, \
                       Catch::Matchers::MessageMatches(Catch::Matchers::ContainsSubstring(part)))

namespace rtrain::test {

// A file that make_fixtures.py wrote.
inline Path made(const std::string& name) { return fixture("formats/fixtures/" + name); }

inline std::string bytes_of(const Path& file) { return std::string(FileBytes(file).view()); }

inline std::string gzipped(std::string_view bytes) {
  const ScratchFolder folder;
  write_file(folder.path() / "member.gz", bytes);
  return folder.read("member.gz");
}

inline std::string repeated(std::string_view part, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) {
    text += part;
  }
  return text;
}

class ResourceLimit {
 public:
  ResourceLimit(int resource, rlim_t most) : resource_(resource) {
    getrlimit(resource, &before_);
    const rlimit lowered{most, before_.rlim_max};
    setrlimit(resource, &lowered);
  }
  ResourceLimit(const ResourceLimit&) = delete;
  ResourceLimit& operator=(const ResourceLimit&) = delete;
  ~ResourceLimit() { setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

}  // namespace rtrain::test
