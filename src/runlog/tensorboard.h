#pragma once

#include <cstdint>
#include <fstream>
#include <string>
#include <string_view>

#include "base/path.h"

namespace rtrain {

// Writes scalars to a new event file, which TensorBoard shows as one run with the folder's earlier files.
class TensorBoardWriter {
 public:
  // Makes the folder if need be. What earlier files hold from `first_step` on is hidden, as a resumed run repeats it.
  explicit TensorBoardWriter(const Path& folder, int64_t first_step = 0);

  // Buffered until flush() or the writer's end.
  void add_scalar(std::string_view tag, double value, int64_t step);
  void flush();

 private:
  void write_event(int64_t step, const std::string& content);
  void check_stream() const;

  Path file_;
  std::ofstream stream_;
};

}  // namespace rtrain
