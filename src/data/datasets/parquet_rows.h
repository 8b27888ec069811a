#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "data/provenance.h"
#include "formats/tables.h"

namespace rtrain::datasets {

// The rows of several Parquet files, one after another. A column is read a row group at a time, and the groups that
// were used last are kept. Safe across threads.
class ParquetRows {
 public:
  ParquetRows(std::vector<Path> files, int64_t cache_bytes);

  int64_t size() const { return starts_.back(); }
  // Those of the first file. One that another file lacks is an InputError when it is read.
  const std::vector<std::string>& columns() const { return columns_; }
  const std::vector<Path>& files() const { return files_; }
  const Provenance& provenance() const { return provenance_; }

  std::optional<std::string> get(const std::string& column, int64_t row) const;
  // Checks that it is there, and UTF-8.
  std::string text(const std::string& column, int64_t row) const;
  // Which of the files has the row, and "FILE: row N".
  size_t file_of(int64_t row) const { return groups_[group_of(row)].file; }
  std::string where(int64_t row) const;

 private:
  struct Group {
    size_t file;
    int index;
    int64_t file_start;
  };

  using Key = std::pair<std::string, size_t>;
  struct Cached {
    Key key;
    std::vector<std::optional<std::string>> values;
    int64_t bytes = 0;
  };

  size_t group_of(int64_t row) const;
  Cached load(const Key& key) const;

  std::vector<Path> files_;
  std::vector<std::string> columns_;
  std::vector<Group> groups_;
  Indices starts_{0};
  Provenance provenance_;
  int64_t most_bytes_;

  mutable std::mutex mutex_;
  // The latest first.
  mutable std::list<Cached> cache_;
  mutable std::map<Key, std::list<Cached>::iterator> places_;
  mutable int64_t bytes_ = 0;
  mutable std::pair<size_t, std::unique_ptr<ParquetFile>> open_file_;
};

}  // namespace rtrain::datasets
