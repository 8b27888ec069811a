#pragma once

#include <memory>
#include <string>

#include "base/array.h"
#include "base/path.h"

namespace rtrain {

// Writes an HDF5 file, which appears on `commit`. Names are paths in the file, and groups are made as needed.
// A failure is an Error with the file's name and the system's reason.
class HdfWriter {
 public:
  explicit HdfWriter(const Path& file);
  ~HdfWriter();

  // Adds rows, or none, to a dataset; the first call fixes its type and frame shape. Small appends are buffered.
  // Strings are stored as UTF-8 of variable length, booleans as NumPy's, and bfloat16 as float32.
  void append(const std::string& name, const Array& rows);
  // On a dataset, or else on a group; the root is "/". The shape {} makes a scalar. Replaces an earlier value.
  void set_attribute(const std::string& object, const std::string& name, const Array& value);
  void commit();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rtrain
