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
};

// `file` is empty for standard output. `format` is text, text_dict, jsonl or hdf, or empty for what suits the outputs.
std::unique_ptr<ResultWriter> make_result_writer(const Experiment& experiment, const Path& file,
                                                 const std::string& format);

}  // namespace rtrain
