#include "runtime/failure.h"

#include <c10/util/Exception.h>

#include <cpptrace/from_current.hpp>
#include <new>

#include "data/loader.h"
#include "distributed/rank_place.h"

namespace rtrain {
namespace {

std::vector<std::string> lines_of(const cpptrace::raw_trace& trace) {
  std::vector<std::string> lines;
  for (const cpptrace::stacktrace_frame& frame : trace.resolve()) {
    lines.push_back(frame.to_string());
  }
  return lines;
}

// On the CPU, LibTorch and oneDNN have no exception type for it, so only the message tells.
bool is_out_of_memory(const std::exception& error) {
  const std::string message = message_of(error);
  const auto says = [&](std::string_view words) { return message.find(words) != std::string::npos; };
  return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
         dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr || says("can't allocate memory") ||
         says("not enough memory") || says("out of memory") || says("ALLOC_FAILED");
}

}  // namespace

std::optional<Failure> attempt(const std::function<void()>& work) {
  std::optional<Failure> failure;
  cpptrace::try_catch(work, [&](const std::exception& error) {
    const auto* unreadable = dynamic_cast<const SequenceError*>(&error);
    if (dynamic_cast<const RankLost*>(&error) != nullptr ||
        (dynamic_cast<const InputError*>(&error) != nullptr && unreadable == nullptr)) {
      throw;
    }
    failure = {.message = message_of(error),
               .stack = [trace = cpptrace::raw_trace_from_current_exception()] { return lines_of(trace); }};
    if (unreadable != nullptr) {
      failure->kind = Failure::Kind::loading;
      failure->culprits = {unreadable->tag()};
    } else if (is_out_of_memory(error)) {
      failure->kind = Failure::Kind::out_of_memory;
      failure->message = "out of memory: " + failure->message;
    }
  });
  return failure;
}

std::vector<std::string> current_stack() { return lines_of(cpptrace::generate_raw_trace(1)); }

std::string message_of(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch != nullptr ? from_torch->what_without_backtrace() : error.what();
}

}  // namespace rtrain
