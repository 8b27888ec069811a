#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/array.h"
#include "base/path.h"

// Reads HDF5 files. Safe across threads; any number of files may be in use, as only the latest few are kept open.
// Names are paths in the file, such as "targets/data/classes"; the root is "/". Failures are InputErrors with the file.
namespace rtrain {

class HdfSource;
struct FileStamp;

// One HDF5 dataset. A cheap handle that may outlive its HdfFile.
// Strings of any width are DType::string, NumPy's booleans DType::boolean, and uint64 is read as int64.
class HdfArray {
 public:
  DType dtype() const;
  const Shape& shape() const;

  // The rows [begin, end) of the first axis.
  Array read(int64_t begin, int64_t end) const;
  Array read_all() const;

 private:
  friend class HdfFile;
  struct State;
  std::shared_ptr<const State> state_;
};

class HdfFile {
 public:
  explicit HdfFile(const Path& file);

  const Path& path() const { return path_; }
  const FileStamp& stamp() const;
  // Whether there is such a group or dataset.
  bool has(const std::string& name) const;
  // The names in a group, in code point order.
  std::vector<std::string> children(const std::string& group) const;
  HdfArray array(const std::string& name) const;
  // Nothing if the object or its attribute is missing. A scalar has the shape {}.
  std::optional<Array> attribute(const std::string& object, const std::string& name) const;

 private:
  Path path_;
  std::shared_ptr<const HdfSource> source_;
};

}  // namespace rtrain
