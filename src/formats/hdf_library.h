#pragma once

#include <hdf5.h>

#include <mutex>
#include <string>
#include <utility>

#include "base/array.h"

// What the HDF5 reader and writer share.
namespace rtrain::hdf {

// Every call into HDF5 is made under this lock, as most builds of it are not thread-safe.
std::unique_lock<std::recursive_mutex> lock();

// Owns an identifier of any kind.
class Id {
 public:
  explicit Id(hid_t id = H5I_INVALID_HID) : id_(id) {}
  Id(Id&& other) noexcept : id_(other.release()) {}
  Id& operator=(Id&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Id();

  operator hid_t() const { return id_; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_;
};

// Why the call that was just made failed: the system's reason if there is one.
std::string last_failure();

// How an Array holds its elements, as h5py would write them. Strings are pointers to UTF-8.
Id memory_type(DType dtype);
// A shape of {} is a scalar.
Id make_space(const Shape& shape);
// Selects `count` rows from `begin` on in the space of a dataset with this shape.
herr_t select_rows(hid_t space, const Shape& shape, int64_t begin, int64_t count);
// File locks fail on many cluster file systems, and are not needed: a file is never read while it is written.
Id file_access();

}  // namespace rtrain::hdf
