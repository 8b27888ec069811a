#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"

// Tables whose columns have names. Every failure is an InputError with the file.
namespace rtrain {

// In lower case, and before a last .gz: ".csv" for A.CSV.gz.
std::string ending_of(const Path& file);

// Gets the header and then each row, with the number of the line that it starts in. Empty lines are left out.
using RowVisitor = std::function<void(const std::vector<std::string>& fields, int64_t line)>;

// By its name a .csv file, with quotes as in RFC 4180, or else one with tabs, in which a quote is a character like any
// other. The rules of text_file.h hold.
void scan_rows(const Path& file, const RowVisitor& visit);

// For one thread at a time.
class ParquetFile {
 public:
  static std::unique_ptr<ParquetFile> open(const Path& file);
  virtual ~ParquetFile() = default;

  // A field of a struct is named as in `audio.bytes`.
  virtual std::vector<std::string> columns() const = 0;
  // The number of rows in each row group.
  virtual std::vector<int64_t> groups() const = 0;
  // Texts and bytes as they are, and numbers as text.
  virtual std::vector<std::optional<std::string>> read(const std::string& column, int group) = 0;
};

// What the optional part src/arrow offers.
struct ArrowReaders {
  std::unique_ptr<ParquetFile> (*open_parquet)(const Path& file);
  void (*scan_csv)(const std::string& text, const Path& name, const RowVisitor& visit);
};

}  // namespace rtrain
