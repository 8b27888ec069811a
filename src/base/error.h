#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace rtrain {

// The run failed: exit status 1.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The command line, the config or an input file is wrong: exit status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

// The system's words for an errno value.
std::string system_reason(int error_number);

}  // namespace rtrain
