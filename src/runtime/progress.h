#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "data/batch.h"
#include "graph/context.h"
#include "runtime/deferred_read.h"

// What users see while a command runs.
namespace rtrain {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  // Gives the time so far, and starts again.
  double lap() {
    const Clock::time_point before = std::exchange(start_, Clock::now());
    return std::chrono::duration<double>(start_ - before).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// "1:02:03" or "2:03"
std::string format_duration(double seconds);
// "1234 frames/s", or for audio "56.7 h of audio/h"
std::string describe_speed(double frames, double audio_seconds, double seconds);

// A bar on a terminal, otherwise a plain line now and then.
class Progress {
 public:
  Progress(std::string title, bool visible);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Whether `show` would show anything now.
  bool is_due() const;
  // `done` runs from 0 to 1.
  void show(double done, const std::string& details);

 private:
  std::string title_;
  bool visible_, on_terminal_;
  Stopwatch since_first_, since_shown_;
  // The first point shown, from which the time left is estimated; a resumed epoch does not start at 0.
  double first_done_ = -1;
};

// Names the sequences that nodes had something to say about: a few on the terminal, all in the log file.
class NoticeLog {
 public:
  // Takes the notices of a run on `batch`. Late ones from a GPU are written two calls later, so nothing waits for them.
  void add(const Batch& batch, const Context& context);
  // Writes those that are left, and gives the total, if there were any.
  void finish(const std::string& where);

 private:
  struct Awaited {
    int64_t call;
    std::vector<std::string> tags;
    std::unique_ptr<DeferredRead> numbers;
    std::function<std::vector<Context::Notice>(const std::vector<double>&)> make;
  };

  void write(const std::vector<std::string>& tags, const std::vector<Context::Notice>& notices);
  void write_awaited(int64_t last_call);

  std::deque<Awaited> awaited_;
  int64_t calls_ = 0;
  int64_t count_ = 0;
};

}  // namespace rtrain
