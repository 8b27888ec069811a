#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace rtrain {

// Why some work on a batch did not succeed.
struct Failure {
  enum class Kind { exception, out_of_memory, not_finite, loading };

  Kind kind = Kind::exception;
  std::string message{};
  // The module that was running, if one was.
  std::string node{};
  // Sequences that are known to be the cause.
  std::vector<std::string> culprits{};
  // Gives the native stack. That is slow, so it is called only for a report.
  std::function<std::vector<std::string>()> stack{};
};

// Runs `work`, and describes what it throws. What a crash report could add nothing to is rethrown: a wrong config
// or file, and the loss of another rank.
std::optional<Failure> attempt(const std::function<void()>& work);

// The native stack of the calling thread.
std::vector<std::string> current_stack();

// Without the native stack that LibTorch appends.
std::string message_of(const std::exception& error);

// Ends the process with this status. The cause has been shown.
struct Exit {
  int status;
};

}  // namespace rtrain
