#pragma once

#include <memory>
#include <string_view>

#include "base/path.h"

// Files that appear only once they are complete. A failure is an Error with the file's name and the system's reason.
namespace rtrain {

// An empty temporary file that `commit` syncs and renames to `file`, and that is removed otherwise, also when a signal
// ends the process. Makes missing folders.
//
// Its name is `file` plus ".rtrain-XXXXXXXX.tmp", so no two writers share one. It is locked while it lives: a second
// writer of `file` is refused, and removes only what a killed one left.
class PendingFile {
 public:
  explicit PendingFile(const Path& file);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  const Path& temporary() const { return temporary_; }
  void commit();

 private:
  struct Hold;

  Path name_;
  Path target_;
  Path temporary_;
  std::unique_ptr<Hold> hold_;
};

// Removes the temporary files of this process. For a signal handler that is about to end it.
void remove_pending_files();

// Whether the file is a pipe, a device or an open descriptor, which is written directly.
bool is_stream(const Path& file);

void write_file(const Path& file, std::string_view bytes);

// A stream of results: standard output for an empty path, gzipped if the name ends in .gz.
// A regular file appears only on `commit`; a pipe or device is written directly.
class OutputFile {
 public:
  explicit OutputFile(const Path& file);
  ~OutputFile();

  void write(std::string_view bytes);
  // Hands what is buffered for standard output or a pipe to its reader.
  void flush();
  void commit();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rtrain
