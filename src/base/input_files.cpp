#include "base/input_files.h"

#include <sys/stat.h>

#include <map>
#include <mutex>
#include <unordered_set>

namespace rtrain {
namespace {

struct InputFiles {
  std::mutex mutex;
  std::map<dev_t, std::unordered_set<ino_t>> inodes_by_device;
};

InputFiles& input_files() {
  static auto* instance = new InputFiles;  // Never destroyed: threads may read while the process exits.
  return *instance;
}

}  // namespace

void note_input_file(const Path& file) {
  if (struct stat status{}; stat(file.c_str(), &status) == 0 && S_ISREG(status.st_mode)) {
    const std::scoped_lock lock(input_files().mutex);
    input_files().inodes_by_device[status.st_dev].insert(status.st_ino);
  }
}

bool is_input_file(const Path& file) {
  struct stat status{};
  const bool exists = stat(file.c_str(), &status) == 0;
  const std::scoped_lock lock(input_files().mutex);
  return exists && input_files().inodes_by_device[status.st_dev].contains(status.st_ino);
}

}  // namespace rtrain
