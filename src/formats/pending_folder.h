#pragma once

#include <memory>
#include <string>

#include "base/path.h"

namespace rtrain {

class Descriptor;

// A folder that appears only once it is complete. Until `commit` it has a temporary name, and it is removed if that
// never comes. It is locked while it lives: a second writer is refused, and clears only what a killed one left.
class PendingFolder {
 public:
  // An InputError unless there is nothing of that name, or an empty folder.
  static void check_is_free(const Path& folder);

  explicit PendingFolder(const Path& folder);
  PendingFolder(const PendingFolder&) = delete;
  PendingFolder& operator=(const PendingFolder&) = delete;
  ~PendingFolder();

  const Path& temporary() const { return temporary_; }
  void copy_in(const Path& file, const Path& name) const;
  // A message about files in the folder, with their bare names.
  std::string without_temporary_name(std::string message) const;
  void commit();

 private:
  Path target_;
  Path temporary_;
  std::unique_ptr<Descriptor> lock_;
};

}  // namespace rtrain
