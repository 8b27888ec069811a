#include "runtime/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <indicators/progress_bar.hpp>
#include <sstream>

#include "base/log.h"
#include "base/text.h"

namespace rtrain {
namespace {

constexpr double kBarSeconds = 0.2;
constexpr double kLineSeconds = 30;
constexpr int64_t kNoticesOnTerminal = 5;

std::string draw_bar(double done) {
  std::ostringstream stream;
  indicators::ProgressBar bar{indicators::option::BarWidth{20}, indicators::option::ShowPercentage{true},
                              indicators::option::Stream{stream}};
  bar.set_progress(static_cast<size_t>(done * 100));
  return std::string(trim(stream.str()));
}

// A status line that wrapped could not be replaced.
std::string cut_to_terminal(const std::string& line) {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 4 ? excerpt(line, size.ws_col - 4) : line;
}

}  // namespace

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(std::llround(seconds));
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string describe_speed(double frames, double audio_seconds, double seconds) {
  seconds = std::max(seconds, 1e-9);
  return audio_seconds > 0 ? fmt::format("{:.1f} h of audio/h", audio_seconds / seconds)
                           : fmt::format("{:.0f} frames/s", frames / seconds);
}

Progress::Progress(std::string title, bool visible)
    : title_(std::move(title)), visible_(visible), on_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() { log::set_status_line(""); }

bool Progress::is_due() const {
  return visible_ && (first_done_ < 0 || since_shown_.seconds() >= (on_terminal_ ? kBarSeconds : kLineSeconds));
}

void Progress::show(double done, const std::string& details) {
  if (!is_due()) {
    return;
  }
  since_shown_.lap();
  if (first_done_ < 0) {
    first_done_ = done;
    since_first_.lap();
    return;
  }
  const std::string left =
      done > first_done_ ? format_duration(since_first_.seconds() * (1 - done) / (done - first_done_)) : "?";
  const std::string rest = fmt::format("{} left{}{}", left, details.empty() ? "" : ", ", details);
  if (on_terminal_) {
    log::set_status_line(cut_to_terminal(fmt::format("{} {} {}", title_, draw_bar(done), rest)));
  } else {
    log::info("{}: {:.0f}%, {}", title_, done * 100, rest);
  }
}

void NoticeLog::add(const Batch& batch, const Context& context) {
  ++calls_;
  // The host has already read the losses of that step.
  write_awaited(calls_ - 2);
  write(batch.tags, context.notices);
  for (const auto& [numbers, make] : context.late_notices) {
    awaited_.push_back({calls_, batch.tags, std::make_unique<DeferredRead>(numbers), make});
    if (numbers.is_cpu()) {
      write_awaited(calls_);
    }
  }
}

void NoticeLog::write_awaited(int64_t last_call) {
  for (; !awaited_.empty() && awaited_.front().call <= last_call; awaited_.pop_front()) {
    const Awaited& first = awaited_.front();
    write(first.tags, first.make(first.numbers->get()));
  }
}

void NoticeLog::write(const std::vector<std::string>& tags, const std::vector<Context::Notice>& notices) {
  for (const Context::Notice& notice : notices) {
    log::write(count_++ < kNoticesOnTerminal ? log::Level::warning : log::Level::detail,
               fmt::format("sequence '{}': {}", tags.at(notice.sequence), notice.message));
  }
}

void NoticeLog::finish(const std::string& where) {
  write_awaited(calls_);
  if (count_ > 0) {
    log::warning("{}: {} warnings about single sequences{}", where, count_,
                 count_ > kNoticesOnTerminal ? "; in training, train.log names them all" : "");
  }
  count_ = 0;
}

}  // namespace rtrain
