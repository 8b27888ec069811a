#include "training/waiting_notice.h"

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "base/log.h"
#include "diagnostics/signals.h"

namespace rtrain {
namespace {

// Ranks that start together meet sooner.
constexpr int64_t kQuietSeconds = 5;
constexpr int64_t kSecondsBetweenNotices = 60;

void report_waiting(const std::stop_token& met, const RankPlace& place) {
  const std::string details = place.is_launched()
                                  ? ""
                                  : fmt::format(" at {}:{}; {} asks for them, and WORLD_SIZE=1 would train without",
                                                place.host, place.port, place.size_variable);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  for (int64_t seconds = 1; !never.wait_for(lock, met, std::chrono::seconds(1), [&] { return met.stop_requested(); });
       ++seconds) {
    if (seconds >= kQuietSeconds && stop_signal() != 0) {
      log::info("stopped on a signal while waiting for the other ranks");
      std::_Exit(stop_status(stop_signal()));
    }
    if (seconds % kSecondsBetweenNotices == kQuietSeconds) {
      log::info("rank {} of {} is waiting for the other ranks{}", place.rank, place.size, details);
    }
  }
}

}  // namespace

WaitingNotice::WaitingNotice(const RankPlace& place)
    : thread_(place.size > 1 ? std::jthread(report_waiting, place) : std::jthread()) {}

}  // namespace rtrain
