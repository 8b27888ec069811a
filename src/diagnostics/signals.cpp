#include "diagnostics/signals.h"

#include <execinfo.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "formats/output_file.h"

namespace rtrain {
namespace {

std::atomic<int> requested_stop = 0;

void exit_as_stopped(int signal) {
  remove_pending_files();
  _exit(stop_status(signal));
}

void request_stop(int signal) {
  if (requested_stop.exchange(signal) == SIGINT && signal == SIGINT) {
    exit_as_stopped(signal);
  }
}

void handle_stop_signals(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGINT, &action, nullptr);
  // Under nohup a closed terminal is no reason to stop.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) {
    sigaction(SIGHUP, &action, nullptr);
  }
}

struct FatalSignal {
  int number;
  std::string_view name;
};

constexpr std::array<FatalSignal, 5> kFatalSignals{
    {{SIGSEGV, "SIGSEGV"}, {SIGBUS, "SIGBUS"}, {SIGILL, "SIGILL"}, {SIGFPE, "SIGFPE"}, {SIGABRT, "SIGABRT"}}};

struct Prepared {
  struct Activity {
    std::string json_members, words;
  };

  // From the outermost to the report's own.
  std::vector<std::string> folders;
  std::string json_file, text_file;
  // Two, so that a signal on another thread never finds one half written.
  std::array<Activity, 2> activities;
  std::atomic<int> current = 0;
  std::atomic_flag reporting;
  std::array<struct sigaction, kFatalSignals.size()> previous{};
  // A stack overflow leaves none to run the handler on.
  std::array<char, 1 << 16> stack{};
} prepared;

void put(int descriptor, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    [[maybe_unused]] const ssize_t written = ::write(descriptor, part.data(), part.size());
  }
}

void write_signal_report(std::string_view signal_name) {
  const Prepared::Activity& activity = prepared.activities[prepared.current];
  for (const std::string& folder : prepared.folders) {
    ::mkdir(folder.c_str(), 0777);
  }
  const int json = ::open(prepared.json_file.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0666);
  put(json, {R"({"error":"fatal signal )", signal_name, "\",", activity.json_members, "\n"});
  const int text = ::open(prepared.text_file.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0666);
  put(text, {"fatal signal ", signal_name, "\n", activity.words, "\n\nNative stack\n"});
  std::array<void*, 64> frames{};
  backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), text);
  put(STDERR_FILENO,
      {"\nerror: fatal signal ", signal_name, "\n", activity.words, "\n  report: ", prepared.text_file, "\n"});
}

void report_and_die(int signal) {
  if (prepared.reporting.test_and_set()) {
    sleep(10);  // Another thread is writing the report, and will end the process.
  } else {
    for (const FatalSignal& fatal : kFatalSignals) {
      if (fatal.number == signal) {
        write_signal_report(fatal.name);
      }
    }
  }
  remove_pending_files();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

int stop_status(int signal) { return 128 + (signal == SIGINT ? SIGINT : SIGTERM); }

void exit_on_stop_signals() { handle_stop_signals(exit_as_stopped); }

void catch_stop_signals() {
  handle_stop_signals(request_stop);
  std::signal(SIGPIPE, SIG_IGN);
}

int stop_signal() { return requested_stop; }

FatalSignalReport::FatalSignalReport(const Path& folder) {
  prepared.folders = {folder.parent_path().parent_path(), folder.parent_path(), folder};
  prepared.json_file = folder / "report.json";
  prepared.text_file = folder / "report.txt";
  describe(R"({"seq_tags":[]})", "");

  void* frame = nullptr;
  backtrace(&frame, 1);  // The first call loads a library, which the handler must not do.
  const stack_t stack{.ss_sp = prepared.stack.data(), .ss_flags = 0, .ss_size = prepared.stack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_handler = report_and_die;
  action.sa_flags = SA_ONSTACK;
  for (size_t i = 0; i < kFatalSignals.size(); ++i) {
    sigaction(kFatalSignals[i].number, &action, &prepared.previous[i]);
  }
}

FatalSignalReport::~FatalSignalReport() {
  for (size_t i = 0; i < kFatalSignals.size(); ++i) {
    sigaction(kFatalSignals[i].number, &prepared.previous[i], nullptr);
  }
}

void FatalSignalReport::describe(const std::string& json, const std::string& words) {
  const int next = 1 - prepared.current;
  prepared.activities[next] = {json.substr(1), words};
  prepared.current = next;
}

}  // namespace rtrain
