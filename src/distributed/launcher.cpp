#include "distributed/launcher.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "distributed/processors.h"

namespace rtrain {
namespace {

// A process that a signal has stopped exits with this plus the signal's number.
constexpr int kSignalStatus = 128;

void set_variable(const char* name, int64_t value, bool replace = true) {
  setenv(name, std::to_string(value).c_str(), replace ? 1 : 0);
}

// Has no name, so no other user can open it and no kill leaves it behind.
int share_memory_file(const char* variable) {
  const int descriptor = memfd_create(variable, 0);
  if (descriptor < 0 || fcntl(descriptor, F_SETFL, O_APPEND) != 0) {
    throw Error("cannot make a file in memory for the ranks: {}", system_reason(errno));
  }
  set_variable(variable, descriptor);
  return descriptor;
}

class Launcher {
 public:
  Launcher(int64_t count, const std::vector<std::string>& arguments)
      : command_{std::filesystem::read_symlink("/proc/self/exe").string()},
        failures_(share_memory_file(failures_variable)) {
    command_.insert(command_.end(), arguments.begin(), arguments.end());
    share_memory_file(store_variable);
    set_variable("WORLD_SIZE", count);
    set_variable("LOCAL_WORLD_SIZE", count);
    set_variable("OMP_NUM_THREADS", std::max<int64_t>(1, usable_processors() / count), /*replace=*/false);

    sigemptyset(&awaited_);
    for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGTSTP}) {
      sigaddset(&awaited_, signal);
    }
    // If it were ignored, the system would throw the ranks' exit statuses away.
    static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
    sigprocmask(SIG_BLOCK, &awaited_, nullptr);
    for (int64_t rank = 0; rank < count; ++rank) {
      start(rank);
    }
  }

  int wait() {
    while (!running_.empty()) {
      const int signal = sigwaitinfo(&awaited_, nullptr);
      if (signal == SIGCHLD) {
        collect_ended();
      } else if (signal == SIGTSTP) {
        send(SIGSTOP);
        static_cast<void>(raise(SIGSTOP));
        send(SIGCONT);
      } else if (signal > 0) {
        send(signal);
      }
    }
    return failure_status_.value_or(stop_status_);
  }

 private:
  void start(int64_t rank) {
    set_variable("RANK", rank);
    set_variable("LOCAL_RANK", rank);
    const pid_t launcher = getpid();
    const pid_t child = fork();
    if (child < 0) {
      throw Error("cannot start rank {}: {}", rank, system_reason(errno));
    }
    if (child == 0) {
      become_rank(launcher);
    }
    running_[child] = rank;
  }

  [[noreturn]] void become_rank(pid_t launcher) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher) {
      _exit(1);
    }
    // Outside the terminal's group, Ctrl-C arrives once, through the launcher. Writing to the terminal stays allowed.
    setpgid(0, 0);
    static_cast<void>(std::signal(SIGTTOU, SIG_IGN));
    sigprocmask(SIG_UNBLOCK, &awaited_, nullptr);

    std::vector<char*> words(command_.size() + 1, nullptr);
    std::ranges::transform(command_, words.begin(), [](std::string& word) { return word.data(); });
    execv(words.front(), words.data());
    log::write(log::Level::error, fmt::format("cannot run {}: {}", command_.front(), system_reason(errno)));
    _exit(1);
  }

  void send(int signal) const {
    for (const auto& [process, rank] : running_) {
      kill(process, signal);
    }
  }

  void collect_ended() {
    int status = 0;
    for (pid_t process = 0; (process = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (const auto ended = running_.extract(process); ended && !failure_status_) {
        judge(ended.mapped(), status);
      }
    }
  }

  void judge(int64_t rank, int status) {
    if (WIFEXITED(status) && (WEXITSTATUS(status) == 0 || WEXITSTATUS(status) > kSignalStatus)) {
      // Done, or stopped on request; the first rank may still be saving.
      stop_status_ = std::max(stop_status_, WEXITSTATUS(status));
      return;
    }
    if (record_failure(failures_, rank) != rank) {
      // A rank that failed earlier is still writing its report.
      return;
    }
    send(SIGKILL);
    if (WIFEXITED(status)) {
      failure_status_ = WEXITSTATUS(status);
    } else if (const int signal = WTERMSIG(status); signal == SIGTERM || signal == SIGINT || signal == SIGHUP) {
      // A rank catches these once all have met, so there is nothing to save yet.
      log::info("stopped on a signal before training began");
      failure_status_ = kSignalStatus + (signal == SIGINT ? SIGINT : SIGTERM);
    } else {
      log::write(log::Level::error,
                 fmt::format("rank {} was killed by signal {} ({}){}", rank, signal, strsignal(signal),
                             signal == SIGKILL ? "; the system does that when memory runs out" : ""));
      failure_status_ = 1;
    }
  }

  std::vector<std::string> command_;
  int failures_;
  sigset_t awaited_{};
  // Ranks by process id.
  std::map<pid_t, int64_t> running_;
  int stop_status_ = 0;
  std::optional<int> failure_status_;
};

}  // namespace

int launch_ranks(int64_t count, const std::vector<std::string>& arguments) {
  if (const int64_t size = RankPlace::from_environment().size; size > 1) {
    throw InputError(
        "--nproc cannot be used here: torchrun or srun has already started {} ranks; leave it out, or in an "
        "interactive shell set WORLD_SIZE=1",
        size);
  }
  return Launcher(count, arguments).wait();
}

}  // namespace rtrain
