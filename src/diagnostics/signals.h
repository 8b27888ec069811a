#pragma once

#include <string>

#include "base/path.h"

namespace rtrain {

// The exit status of a process that this signal has stopped: 130 for SIGINT, and 143 for SIGTERM and SIGHUP.
int stop_status(int signal);

// From now on these three end the process at once, with that status.
void exit_on_stop_signals();
// From now on SIGTERM, SIGINT and SIGHUP only ask for a stop, and a closed pipe for the log ends nothing.
// A second SIGINT still ends the process at once.
void catch_stop_signals();
// The signal that asked, or 0.
int stop_signal();

// While one lives, a fatal signal such as SIGSEGV leaves a crash report. A handler may do very little, so the texts
// are prepared beforehand.
class FatalSignalReport {
 public:
  // The report's folder, which is made only when it is needed.
  explicit FatalSignalReport(const Path& folder);
  FatalSignalReport(const FatalSignalReport&) = delete;
  FatalSignalReport& operator=(const FatalSignalReport&) = delete;
  ~FatalSignalReport();

  // What is running: as a JSON object without `error`, and in words.
  void describe(const std::string& json, const std::string& words);
};

}  // namespace rtrain
