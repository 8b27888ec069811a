#include "formats/hdf_writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "formats/hdf_library.h"
#include "formats/output_file.h"

namespace rtrain {
namespace {

using hdf::Id;

constexpr int64_t kHdfBufferBytes = int64_t{1} << 20;
constexpr int64_t kChunkBytes = int64_t{64} << 10;

// A copy, since the caller may go on to change its array. NumPy has no bfloat16.
Array storable_copy(const Array& array) {
  if (array.dtype() == DType::bfloat16) {
    return array.cast(DType::float32);
  }
  const Array flat = array.reshaped({array.size()});
  return Array::concatenate({&flat, 1}).reshaped(array.shape());
}

// The elements of an array as HDF5 takes them.
class Elements {
 public:
  Elements(const Array& array, const Path& file) : data_(array.data()) {
    if (array.dtype() != DType::string) {
      return;
    }
    for (std::string& text : array.values<std::string>()) {
      if (text.find('\0') != std::string::npos) {
        throw Error("cannot write {}: HDF5 cannot store the NUL in the string '{}'", file, excerpt(text));
      }
      text = replace_invalid_utf8(text);
      pointers_.push_back(text.c_str());
    }
    data_ = static_cast<const void*>(pointers_.data());
  }

  const void* data() const { return data_; }

 private:
  std::vector<const char*> pointers_;
  const void* data_;
};

struct Column {
  DType dtype = DType::float32;
  // Counts only the rows that are in the file already.
  Shape shape;
  Id dataset;
  std::vector<Array> waiting;
  int64_t waiting_bytes = 0;
};

}  // namespace

struct HdfWriter::State {
  explicit State(const Path& path) : name(path), pending(path) {
    const auto lock = hdf::lock();
    const Id access = hdf::file_access();
    file = Id(check(H5Fcreate(pending.temporary().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access)));
  }

  template <typename Result>
  Result check(Result result) const {
    if (result < 0) {
      throw Error("cannot write {}: {}", name, hdf::last_failure());
    }
    return result;
  }

  void add_groups(const Path& group) const {
    Path so_far = "/";
    for (const Path& part : group.relative_path()) {
      so_far /= part;
      if (check(H5Lexists(file, so_far.c_str(), H5P_DEFAULT)) == 0) {
        const Id created(check(H5Gcreate2(file, so_far.c_str(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)));
      }
    }
  }

  // The first rows are a full buffer or all that there will be, so a small dataset gets a small chunk.
  Id create_dataset(const std::string& dataset, const Array& first_rows) const {
    std::vector<hsize_t> sizes(first_rows.shape().begin(), first_rows.shape().end());
    std::vector<hsize_t> chunk = sizes;
    sizes[0] = 0;
    std::vector<hsize_t> greatest = sizes;
    std::ranges::replace(greatest, hsize_t{0}, H5S_UNLIMITED);
    const int64_t row_bytes = element_count(first_rows.frame_shape()) * size_of(first_rows.dtype());
    chunk[0] = std::min(first_rows.length(), kChunkBytes / std::max<int64_t>(row_bytes, 1));
    std::ranges::replace(chunk, hsize_t{0}, hsize_t{1});

    add_groups(Path(dataset).parent_path());
    const Id type = hdf::memory_type(first_rows.dtype());
    const Id space(check(H5Screate_simple(int(sizes.size()), sizes.data(), greatest.data())));
    const Id creation(check(H5Pcreate(H5P_DATASET_CREATE)));
    check(H5Pset_chunk(creation, int(chunk.size()), chunk.data()));
    check(H5Pset_obj_track_times(creation, false));
    // No cache, so that closing has nothing to write. If that fails, HDF5 frees the dataset but goes on using it.
    const Id access(check(H5Pcreate(H5P_DATASET_ACCESS)));
    check(H5Pset_chunk_cache(access, 0, 0, H5D_CHUNK_CACHE_W0_DEFAULT));
    return Id(check(H5Dcreate2(file, dataset.c_str(), type, space, H5P_DEFAULT, creation, access)));
  }

  void write_waiting(const std::string& dataset, Column& column) const {
    if (column.waiting.empty()) {
      return;
    }
    const Array rows = Array::concatenate(column.waiting);
    column.waiting.clear();
    column.waiting_bytes = 0;

    const auto lock = hdf::lock();
    if (column.dataset < 0) {
      column.dataset = create_dataset(dataset, rows);
    }
    const int64_t begin = column.shape[0];
    column.shape[0] += rows.length();
    const std::vector<hsize_t> sizes(column.shape.begin(), column.shape.end());
    check(H5Dset_extent(column.dataset, sizes.data()));
    if (rows.size() > 0) {
      const Id type = hdf::memory_type(rows.dtype());
      const Id memory_space = hdf::make_space(rows.shape());
      const Id stored_space(check(H5Dget_space(column.dataset)));
      check(hdf::select_rows(stored_space, column.shape, begin, rows.length()));
      check(H5Dwrite(column.dataset, type, memory_space, stored_space, H5P_DEFAULT, Elements(rows, name).data()));
    }
  }

  void write_attribute(const std::string& object, const std::string& key, const Array& value) const {
    add_groups(object);
    const Id type = hdf::memory_type(value.dtype());
    const Id space = hdf::make_space(value.shape());
    const Id attribute(check(
        H5Acreate_by_name(file, object.c_str(), key.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)));
    if (value.size() > 0) {
      check(H5Awrite(attribute, type, Elements(value, name).data()));
    }
  }

  Path name;
  PendingFile pending;
  Id file;
  std::map<std::string, Column> columns;
  std::map<std::pair<std::string, std::string>, Array> attributes;
};

HdfWriter::HdfWriter(const Path& file) : state_(std::make_unique<State>(file)) {}
HdfWriter::~HdfWriter() = default;

void HdfWriter::append(const std::string& name, const Array& rows) {
  const Array stored = storable_copy(rows);
  const auto [entry, is_new] = state_->columns.try_emplace(name);
  Column& column = entry->second;
  if (is_new) {
    column.dtype = stored.dtype();
    column.shape = rows.slice(0, 0).shape();
  }
  if (stored.dtype() != column.dtype || !std::ranges::equal(rows.frame_shape(), std::span(column.shape).subspan(1))) {
    throw Error("cannot write {}: '{}' has frames of {} {}, not of {} {}", state_->name, name, name_of(column.dtype),
                std::span(column.shape).subspan(1), name_of(rows.dtype()), rows.frame_shape());
  }
  column.waiting.push_back(stored);
  column.waiting_bytes += std::ssize(stored.bytes()) + int64_t{sizeof(Array)};
  if (column.waiting_bytes >= kHdfBufferBytes) {
    state_->write_waiting(name, column);
  }
}

void HdfWriter::set_attribute(const std::string& object, const std::string& name, const Array& value) {
  state_->attributes[{object, name}] = storable_copy(value);
}

void HdfWriter::commit() {
  auto lock = hdf::lock();
  for (auto& [name, column] : state_->columns) {
    state_->write_waiting(name, column);
  }
  for (const auto& [place, value] : state_->attributes) {
    state_->write_attribute(place.first, place.second, value);
  }
  state_->check(H5Fflush(state_->file, H5F_SCOPE_LOCAL));
  state_->columns.clear();
  state_->check(H5Fclose(state_->file.release()));
  lock.unlock();
  state_->pending.commit();
}

}  // namespace rtrain
