#include "formats/hdf_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>

#include "base/error.h"
#include "base/input_limits.h"
#include "formats/expansion.h"
#include "formats/file_kind.h"
#include "formats/handle_cache.h"
#include "formats/hdf_library.h"
#include "formats/watched_file.h"

namespace rtrain {
namespace {

using hdf::Id;

struct OpenFile {
  Id file;
  // An open dataset keeps its cache of chunks.
  std::map<std::string, Id> datasets;
};

// Used only under the HDF5 lock.
HandleCache<OpenFile>& open_files() {
  static auto* const cache = new HandleCache<OpenFile>(64);
  return *cache;
}

std::optional<DType> integer_dtype(hid_t type) {
  const bool is_signed = H5Tget_sign(type) != H5T_SGN_NONE;
  switch (H5Tget_size(type)) {
    case 1:
      return is_signed ? DType::int8 : DType::uint8;
    case 2:
      return is_signed ? DType::int16 : DType::uint16;
    case 4:
      return is_signed ? DType::int32 : DType::uint32;
    case 8:
      return DType::int64;
    default:
      return std::nullopt;
  }
}

std::optional<DType> dtype_of_stored(hid_t type) {
  constexpr size_t kFloat16Bias = 15;
  switch (H5Tget_class(type)) {
    case H5T_INTEGER:
      return integer_dtype(type);
    case H5T_FLOAT:
      return H5Tget_size(type) > 4                ? DType::float64
             : H5Tget_size(type) > 2              ? DType::float32
             : H5Tget_ebias(type) == kFloat16Bias ? DType::float16
                                                  : DType::bfloat16;
    case H5T_STRING:
      return DType::string;
    case H5T_ENUM:
      return H5Tget_nmembers(type) == 2 && H5Tget_member_index(type, "TRUE") >= 0
                 ? DType::boolean
                 : integer_dtype(Id(H5Tget_super(type)));
    default:
      return std::nullopt;
  }
}

Shape shape_of(hid_t space) {
  if (H5Sget_simple_extent_type(space) == H5S_NULL) {
    return {0};
  }
  std::vector<hsize_t> sizes(std::max(0, H5Sget_simple_extent_ndims(space)));
  H5Sget_simple_extent_dims(space, sizes.data(), nullptr);
  return {sizes.begin(), sizes.end()};
}

}  // namespace

// One file, which is opened again whenever it has dropped out of the cache. Callers of `open` hold the HDF5 lock.
class HdfSource {
 public:
  // Fills a buffer with elements of the given type, from a dataset or an attribute.
  using Fetch = std::function<herr_t(hid_t memory_type, void* buffer)>;

  explicit HdfSource(const Path& path) : watched_(path) {}
  HdfSource(const HdfSource&) = delete;
  HdfSource& operator=(const HdfSource&) = delete;
  ~HdfSource() {
    const auto lock = hdf::lock();
    open_files().forget(this);
  }

  const WatchedFile& watched() const { return watched_; }
  const RandomAccessFile& bytes() const { return bytes_; }

  std::shared_ptr<OpenFile> open() const {
    return open_files().get(this, [&] {
      bytes_.require_same_file();
      const Id access = hdf::file_access();
      Id file(H5Fopen(bytes_.path().c_str(), H5F_ACC_RDONLY, access));
      if (file < 0) {
        refuse_other_kind(bytes_.path(), "an HDF5 file");
        throw InputError("{}: not an HDF5 file, or cut off or damaged ({})", bytes_.path(), hdf::last_failure());
      }
      return std::make_shared<OpenFile>(OpenFile{std::move(file), {}});
    });
  }

  [[noreturn]] void fail(const std::string& name, std::string_view reason) const {
    throw InputError("{}: cannot read '{}': {}", bytes_.path(), name, reason);
  }

  template <typename Result>
  Result check(const std::string& name, Result result) const {
    if (result < 0) {
      fail(name, hdf::last_failure());
    }
    return result;
  }

  DType dtype(const std::string& name, hid_t type) const {
    const std::optional<DType> dtype = dtype_of_stored(type);
    if (!dtype) {
      fail(name, "its elements are neither numbers, booleans nor strings");
    }
    return *dtype;
  }

  // In floating point, because a claimed size may overflow any integer.
  static int64_t claimed_bytes(const Shape& shape, int64_t width) {
    auto bytes = double(width);
    for (const int64_t size : shape) {
      bytes *= double(uint64_t(size));
    }
    return int64_t(std::min(0x1p62, bytes));
  }

  Array read(const std::string& name, hid_t type, const Shape& shape, const Fetch& fetch) const {
    const DType element = dtype(name, type);
    const int64_t width = std::max(size_of(element), int64_t(H5Tget_size(type)));
    if (width > limits::kLineBytes || limits::expands_too_much(bytes_.size(), claimed_bytes(shape, width))) {
      fail(name, fmt::format("with its shape {} the file unpacks to {}", shape, limits::too_much_expansion()));
    }
    Array array(element, shape);
    if (array.size() == 0) {
      return array;
    }
    if (element != DType::string) {
      const Id memory = hdf::memory_type(element);
      // The library leaves the buffer alone where a file has neither data nor a fill value.
      std::ranges::fill(array.bytes(), std::byte{0});
      check(name, fetch(memory, array.data()));
    } else if (H5Tis_variable_str(type) > 0) {
      read_variable_strings(name, type, array.values<std::string>(), fetch);
    } else {
      read_fixed_strings(name, type, array.values<std::string>(), fetch);
    }
    return array;
  }

 private:
  void read_variable_strings(const std::string& name, hid_t type, std::span<std::string> strings,
                             const Fetch& fetch) const {
    const Id memory = hdf::memory_type(DType::string);
    H5Tset_cset(memory, H5Tget_cset(type));
    std::vector<char*> pointers(strings.size(), nullptr);
    check(name, fetch(memory, static_cast<void*>(pointers.data())));
    for (size_t i = 0; i < strings.size(); ++i) {
      strings[i] = pointers[i] == nullptr ? "" : pointers[i];
      H5free_memory(pointers[i]);
    }
  }

  void read_fixed_strings(const std::string& name, hid_t type, std::span<std::string> strings,
                          const Fetch& fetch) const {
    const size_t width = H5Tget_size(type);
    std::string table(strings.size() * width, '\0');
    check(name, fetch(type, table.data()));
    for (size_t i = 0; i < strings.size(); ++i) {
      const std::string_view padded = std::string_view(table).substr(i * width, width);
      strings[i] = padded.substr(0, padded.find('\0'));
    }
  }

  WatchedFile watched_;
  const RandomAccessFile& bytes_ = watched_.bytes();
};

struct HdfArray::State {
  // Without `begin` it reads the whole dataset, which may be a scalar.
  Array read_with_library(const Shape& wanted, std::optional<int64_t> begin) const {
    const auto lock = hdf::lock();
    const std::shared_ptr<OpenFile> open = source->open();
    Id& dataset = open->datasets[name];
    if (dataset < 0) {
      dataset = Id(source->check(name, H5Dopen2(open->file, name.c_str(), H5P_DEFAULT)));
    }
    const Id type(H5Dget_type(dataset));
    const Id stored_space(H5Dget_space(dataset));
    const Id memory_space = hdf::make_space(wanted);
    return source->read(name, type, wanted, [&](hid_t memory_type, void* buffer) {
      return begin && hdf::select_rows(stored_space, shape, *begin, wanted[0]) < 0
                 ? -1
                 : H5Dread(dataset, memory_type, memory_space, stored_space, H5P_DEFAULT, buffer);
    });
  }

  std::shared_ptr<const HdfSource> source;
  std::string name;
  DType dtype = DType::float32;
  Shape shape;
  // Where the elements lie in the file, if they lie there just as an Array holds them.
  std::optional<int64_t> offset;
};

DType HdfArray::dtype() const { return state_->dtype; }
const Shape& HdfArray::shape() const { return state_->shape; }

Array HdfArray::read(int64_t begin, int64_t end) const {
  Shape wanted = shape();
  if (wanted.empty() || begin < 0 || end < begin || end > wanted[0]) {
    state_->source->fail(state_->name, fmt::format("the rows [{}, {}) are not in its shape {}", begin, end, wanted));
  }
  wanted[0] = end - begin;
  return state_->source->watched().checked([&] {
    if (!state_->offset) {
      return state_->read_with_library(wanted, begin);
    }
    Array rows(dtype(), wanted);
    const int64_t row_bytes = element_count(rows.frame_shape()) * size_of(dtype());
    state_->source->bytes().read(*state_->offset + begin * row_bytes, rows.bytes());
    return rows;
  });
}

Array HdfArray::read_all() const {
  return shape().empty() ? state_->read_with_library({}, std::nullopt) : read(0, shape()[0]);
}

HdfFile::HdfFile(const Path& file) : path_(file), source_(std::make_shared<const HdfSource>(file)) {
  const auto lock = hdf::lock();
  source_->open();
}

const FileStamp& HdfFile::stamp() const { return source_->watched().stamp(); }

bool HdfFile::has(const std::string& name) const {
  const auto lock = hdf::lock();
  const std::shared_ptr<OpenFile> open = source_->open();
  // HDF5 fails if a parent group is missing, so we check each part of the path in turn.
  Path so_far = "/";
  for (const Path& part : Path(name).relative_path()) {
    so_far /= part;
    if (source_->check(name, H5Lexists(open->file, so_far.c_str(), H5P_DEFAULT)) == 0) {
      return false;
    }
    H5L_info_t link{};
    source_->check(name, H5Lget_info(open->file, so_far.c_str(), &link, H5P_DEFAULT));
    if (link.type != H5L_TYPE_HARD && link.type != H5L_TYPE_SOFT) {
      source_->fail(name, "it is a link to another file; copy the data into this one");
    }
  }
  return true;
}

std::vector<std::string> HdfFile::children(const std::string& group) const {
  const auto lock = hdf::lock();
  if (!has(group)) {
    source_->fail(group, "the file has no such group");
  }
  std::vector<std::string> names;
  const H5L_iterate_t collect = [](hid_t, const char* name, const H5L_info_t*, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  source_->check(group, H5Literate_by_name(source_->open()->file, group.c_str(), H5_INDEX_NAME, H5_ITER_NATIVE, nullptr,
                                           collect, &names, H5P_DEFAULT));
  std::ranges::sort(names);
  return names;
}

HdfArray HdfFile::array(const std::string& name) const {
  const auto lock = hdf::lock();
  if (!has(name)) {
    source_->fail(name, "the file has no such dataset");
  }
  const Id dataset(source_->check(name, H5Dopen2(source_->open()->file, name.c_str(), H5P_DEFAULT)));
  const Id creation(source_->check(name, H5Dget_create_plist(dataset)));
  if (H5Pget_layout(creation) == H5D_VIRTUAL || H5Pget_external_count(creation) > 0) {
    source_->fail(name, "its data lies in other files; copy it into this one");
  }
  const Id type(source_->check(name, H5Dget_type(dataset)));
  const Id space(source_->check(name, H5Dget_space(dataset)));
  HdfArray::State state{source_, name, source_->dtype(name, type), shape_of(space), std::nullopt};

  const haddr_t offset = H5Dget_offset(dataset);
  const bool is_number = is_integer(state.dtype) || is_floating(state.dtype);
  if (offset != HADDR_UNDEF && is_number && H5Tequal(type, hdf::memory_type(state.dtype)) > 0) {
    const int64_t spare_bytes = source_->bytes().size() - HdfSource::claimed_bytes(state.shape, size_of(state.dtype));
    if (spare_bytes < 0 || offset > haddr_t(spare_bytes)) {
      source_->fail(name, fmt::format("its shape {} claims more bytes than the file has", state.shape));
    }
    state.offset = int64_t(offset);
  }
  HdfArray array;
  array.state_ = std::make_shared<const HdfArray::State>(std::move(state));
  return array;
}

std::optional<Array> HdfFile::attribute(const std::string& object, const std::string& name) const {
  const auto lock = hdf::lock();
  const std::shared_ptr<OpenFile> open = source_->open();
  if (!has(object) ||
      source_->check(name, H5Aexists_by_name(open->file, object.c_str(), name.c_str(), H5P_DEFAULT)) == 0) {
    return std::nullopt;
  }
  const Id attribute(
      source_->check(name, H5Aopen_by_name(open->file, object.c_str(), name.c_str(), H5P_DEFAULT, H5P_DEFAULT)));
  const Id type(source_->check(name, H5Aget_type(attribute)));
  const Id space(source_->check(name, H5Aget_space(attribute)));
  return source_->read(name, type, shape_of(space),
                       [&](hid_t memory_type, void* buffer) { return H5Aread(attribute, memory_type, buffer); });
}

}  // namespace rtrain
