#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace rtrain::kernels {

// Zeroed working memory that starts on a cache line, so that no vector straddles two.
class AlignedFloats {
 public:
  explicit AlignedFloats(int64_t size) : storage_(size + kLineBytes / sizeof(float)) {
    void* start = storage_.data();
    size_t space = storage_.size() * sizeof(float);
    data_ = static_cast<float*>(std::align(kLineBytes, size * sizeof(float), start, space));
  }
  AlignedFloats(AlignedFloats&&) = default;

  float* data() const { return data_; }

 private:
  static constexpr size_t kLineBytes = 64;

  std::vector<float> storage_;
  float* data_;
};

}  // namespace rtrain::kernels
