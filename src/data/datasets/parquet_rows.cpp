#include "data/datasets/parquet_rows.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace rtrain::datasets {

ParquetRows::ParquetRows(std::vector<Path> files, int64_t cache_bytes)
    : files_(std::move(files)), most_bytes_(cache_bytes) {
  for (size_t file = 0; file < files_.size(); ++file) {
    open_file_ = {file, ParquetFile::open(files_[file])};
    const std::optional<FileStamp> stamp = FileStamp::of(files_[file]);
    provenance_.add_file(stamp.value().digest, stamp);
    columns_ = file == 0 ? open_file_.second->columns() : columns_;
    const int64_t file_start = size();
    for (int index = 0; const int64_t rows : open_file_.second->groups()) {
      groups_.push_back({file, index++, file_start});
      starts_.push_back(size() + rows);
    }
  }
}

size_t ParquetRows::group_of(int64_t row) const { return std::ranges::upper_bound(starts_, row) - starts_.begin() - 1; }

std::string ParquetRows::where(int64_t row) const {
  const Group& group = groups_[group_of(row)];
  return fmt::format("{}: row {}", files_[group.file], row - group.file_start);
}

ParquetRows::Cached ParquetRows::load(const Key& key) const {
  const auto& [column, number] = key;
  const Group& group = groups_[number];
  const Path& file = files_[group.file];
  if (FileVersion::of(file).size != provenance_.files[group.file].version.size) {
    fail_as_changed(file);
  }
  if (open_file_.first != group.file) {
    open_file_ = {group.file, ParquetFile::open(file)};
  }
  if (const std::vector<std::string> own = open_file_.second->columns(); std::ranges::count(own, column) == 0) {
    throw InputError("{}: has no column '{}', only {}", file, column, fmt::join(own, ", "));
  }
  Cached loaded{key, open_file_.second->read(column, group.index)};
  for (const std::optional<std::string>& value : loaded.values) {
    loaded.bytes += int64_t(sizeof value + (value ? value->size() : 0));
  }
  return loaded;
}

std::optional<std::string> ParquetRows::get(const std::string& column, int64_t row) const {
  const Key key(column, group_of(row));
  const std::scoped_lock lock(mutex_);
  if (const auto found = places_.find(key); found != places_.end()) {
    cache_.splice(cache_.begin(), cache_, found->second);
  } else {
    bytes_ += cache_.emplace_front(load(key)).bytes;
    places_.emplace(key, cache_.begin());
  }
  // A sequence may need a group of each of a few columns.
  constexpr size_t kAlwaysKept = 4;
  for (; bytes_ > most_bytes_ && cache_.size() > kAlwaysKept; cache_.pop_back()) {
    bytes_ -= cache_.back().bytes;
    places_.erase(cache_.back().key);
  }
  return cache_.front().values.at(row - starts_[key.second]);
}

std::string ParquetRows::text(const std::string& column, int64_t row) const {
  std::optional<std::string> value = get(column, row);
  if (!value || find_invalid_utf8(*value) != std::string::npos) {
    throw InputError("{}: the column '{}' {}", where(row), column, value ? "is not UTF-8 text" : "is null");
  }
  return std::move(*value);
}

}  // namespace rtrain::datasets
