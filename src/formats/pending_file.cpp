#include <fcntl.h>
#include <sys/file.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <random>
#include <string>

#include "base/error.h"
#include "formats/descriptor.h"
#include "formats/output_file.h"
#include "formats/output_guard.h"

namespace rtrain {
namespace {

constexpr std::string_view kPendingMark = ".rtrain-";
constexpr std::string_view kPendingEnding = ".tmp";
constexpr size_t kPendingDigits = 8;

// A temporary file's name where a signal handler can read it.
struct PendingSlot {
  std::atomic_flag is_taken;
  std::atomic<bool> is_filled;
  std::array<char, PATH_MAX> name;
};

// No command writes that many files at once.
std::array<PendingSlot, 8> pending_slots;

void remove_pending_files_and_die(int signal) {
  remove_pending_files();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// A signal that is ignored or handled, as in training, does not end the process in the middle of a file.
void catch_ending_signals() {
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGPIPE, SIGXCPU, SIGUSR1, SIGUSR2}) {
    if (struct sigaction present{}; sigaction(signal, nullptr, &present) == 0 && present.sa_handler == SIG_DFL) {
      std::signal(signal, remove_pending_files_and_die);
    }
  }
}

PendingSlot* fill_free_slot(const std::string& name) {
  catch_ending_signals();
  for (PendingSlot& slot : pending_slots) {
    if (!slot.is_taken.test_and_set()) {
      slot.name[name.copy(slot.name.data(), slot.name.size() - 1)] = '\0';
      slot.is_filled = true;
      return &slot;
    }
  }
  return nullptr;
}

// A link stays a link: the file that it leads to is replaced.
Path final_target(const Path& file) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (is_stream(file) || fs::is_directory(file, error)) {
    throw Error("cannot write {}: it is not a regular file", file);
  }
  const Path target = fs::weakly_canonical(fs::absolute(file), error);
  if (!error) {
    fs::create_directories(target.parent_path(), error);
  }
  if (error) {
    fail_to_write(file, error.value());
  }
  return target;
}

// Where a file system has no locks, a living writer loses its temporary file here, and fails when it commits.
void remove_dead_writers_files(const Path& target, const Path& name) {
  const std::string start = target.native() + std::string(kPendingMark);
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(target.parent_path(), unreadable)) {
    const std::string& other = entry.path().native();
    if (other.size() != start.size() + kPendingDigits + kPendingEnding.size() || !other.starts_with(start) ||
        !other.ends_with(kPendingEnding)) {
      continue;
    }
    const Descriptor descriptor(open(other.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC), name);
    if (flock(descriptor.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      throw Error("cannot write {}: another process is writing it; wait for that, or choose another name", name);
    }
    unlink(other.c_str());
  }
}

}  // namespace

struct PendingFile::Hold {
  Hold(const Path& temporary, const Path& name)
      : descriptor(Descriptor::for_writing(temporary, O_WRONLY | O_CREAT | O_EXCL, name)),
        slot(fill_free_slot(temporary)) {
    flock(descriptor.number(), LOCK_EX | LOCK_NB);
  }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() {
    if (slot != nullptr) {
      slot->is_filled = false;
      slot->is_taken.clear();
    }
  }

  Descriptor descriptor;
  PendingSlot* slot;
};

PendingFile::PendingFile(const Path& file) : name_(file), target_(final_target(file)) {
  check_guarded_output(name_);
  remove_dead_writers_files(target_, name_);
  temporary_ =
      fmt::format("{}{}{:0{}x}{}", target_, kPendingMark, std::random_device()(), kPendingDigits, kPendingEnding);
  hold_ = std::make_unique<Hold>(temporary_, name_);
}

PendingFile::~PendingFile() {
  if (hold_) {
    unlink(temporary_.c_str());
  }
}

void PendingFile::commit() {
  check_guarded_output(name_);
  hold_->descriptor.sync();
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) {
    fail_to_write(name_, errno);
  }
  hold_.reset();
  Descriptor::for_writing(target_.parent_path(), O_RDONLY | O_DIRECTORY, name_).sync();
}

void remove_pending_files() {
  for (const PendingSlot& slot : pending_slots) {
    if (slot.is_filled) {
      unlink(slot.name.data());
    }
  }
}

}  // namespace rtrain
