#pragma once

#include <memory>
#include <string>

#include "inference/inference.h"

namespace rtrain {

// Writes the config's `outputs` for each sequence. The file appears on `commit`.
class ResultWriter {
 public:
  virtual ~ResultWriter() = default;
  virtual void add(const BatchResults& done) = 0;
  virtual void commit() = 0;
  // The values that it needs beside the outputs.
  virtual std::vector<std::string> further_values() const { return {}; }
};

struct WriterRequest {
  // Empty for standard output.
  Path file;
  // Empty for what suits the outputs.
  std::string format;
  // For time marks: the frames in a second of a data key that holds no recordings.
  std::optional<int64_t> frame_rate;
};

std::unique_ptr<ResultWriter> make_result_writer(const Experiment& experiment, const WriterRequest& request);

}  // namespace rtrain
