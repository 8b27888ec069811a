#include "formats/hdf_library.h"

#include <cstdlib>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace rtrain::hdf {
namespace {

std::recursive_mutex* start_library() {
  // The library's clean-up at exit crashes on a file that could not be closed, as on a full disk.
  H5dont_atexit();
  // A file must not lead to other files, nor to code.
  H5Lunregister(H5L_TYPE_EXTERNAL);
  H5PLset_loading_state(0);
  return new std::recursive_mutex;
}

Id boolean_type() {
  Id type(H5Tenum_create(H5T_NATIVE_INT8));
  for (const int8_t value : {int8_t{0}, int8_t{1}}) {
    H5Tenum_insert(type, value == 0 ? "FALSE" : "TRUE", &value);
  }
  return type;
}

Id narrow_float_type(size_t exponent_bits) {
  const size_t fraction_bits = 15 - exponent_bits;
  Id type(H5Tcopy(H5T_IEEE_F32LE));
  H5Tset_fields(type, 15, fraction_bits, exponent_bits, 0, fraction_bits);
  H5Tset_size(type, 2);
  H5Tset_ebias(type, (size_t{1} << (exponent_bits - 1)) - 1);
  return type;
}

Id string_type() {
  Id type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type, H5T_VARIABLE);
  H5Tset_cset(type, H5T_CSET_UTF8);
  return type;
}

}  // namespace

std::unique_lock<std::recursive_mutex> lock() {
  static std::recursive_mutex* const mutex = start_library();
  std::unique_lock held(*mutex);
  // In a thread-safe build this setting is for one thread.
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  return held;
}

Id::~Id() {
  if (id_ >= 0) {
    const auto held = lock();
    H5Idec_ref(id_);
  }
}

std::string last_failure() {
  std::string innermost;
  const H5E_walk2_t keep_first = [](unsigned index, const H5E_error2_t* error, void* text) -> herr_t {
    if (index == 0 && error->desc != nullptr) {
      *static_cast<std::string*>(text) = error->desc;
    }
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &innermost);
  constexpr std::string_view kErrno = "errno = ";
  if (const size_t at = innermost.find(kErrno); at != std::string::npos) {
    return system_reason(int(std::strtol(innermost.c_str() + at + kErrno.size(), nullptr, 10)));
  }
  return innermost.empty() ? "HDF5 gives no reason" : excerpt(innermost, 120);
}

Id memory_type(DType dtype) {
  switch (dtype) {
    case DType::boolean:
      return boolean_type();
    case DType::uint8:
      return Id(H5Tcopy(H5T_NATIVE_UINT8));
    case DType::int8:
      return Id(H5Tcopy(H5T_NATIVE_INT8));
    case DType::uint16:
      return Id(H5Tcopy(H5T_NATIVE_UINT16));
    case DType::int16:
      return Id(H5Tcopy(H5T_NATIVE_INT16));
    case DType::uint32:
      return Id(H5Tcopy(H5T_NATIVE_UINT32));
    case DType::int32:
      return Id(H5Tcopy(H5T_NATIVE_INT32));
    case DType::int64:
      return Id(H5Tcopy(H5T_NATIVE_INT64));
    case DType::float16:
      return narrow_float_type(5);
    case DType::bfloat16:
      return narrow_float_type(8);
    case DType::float32:
      return Id(H5Tcopy(H5T_NATIVE_FLOAT));
    case DType::float64:
      return Id(H5Tcopy(H5T_NATIVE_DOUBLE));
    default:
      return string_type();
  }
}

Id make_space(const Shape& shape) {
  const std::vector<hsize_t> sizes(shape.begin(), shape.end());
  return Id(shape.empty() ? H5Screate(H5S_SCALAR) : H5Screate_simple(int(sizes.size()), sizes.data(), nullptr));
}

herr_t select_rows(hid_t space, const Shape& shape, int64_t begin, int64_t count) {
  std::vector<hsize_t> starts(shape.size(), 0);
  std::vector<hsize_t> sizes(shape.begin(), shape.end());
  starts.at(0) = begin;
  sizes.at(0) = count;
  return H5Sselect_hyperslab(space, H5S_SELECT_SET, starts.data(), nullptr, sizes.data(), nullptr);
}

Id file_access() {
  Id properties(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_file_locking(properties, false, true);
  return properties;
}

}  // namespace rtrain::hdf
