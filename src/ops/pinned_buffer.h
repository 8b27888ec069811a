#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace rtrain::ops {

// Host memory that a GPU copies from or to while the host goes on. It comes from a pool that never frees any: once a
// kernel has failed, freeing pinned memory would abort the process before its crash report is written.
class PinnedBuffer {
 public:
  // Its elements are unspecified. `device` is the other end of the copy.
  PinnedBuffer(at::IntArrayRef sizes, at::ScalarType type, at::Device device);
  ~PinnedBuffer();
  PinnedBuffer(const PinnedBuffer&) = delete;
  PinnedBuffer& operator=(const PinnedBuffer&) = delete;

  const at::Tensor& tensor() const { return tensor_; }
  // Call it after starting a copy on the current stream. The pool holds the memory back until that copy is done.
  void note_copy();
  void wait_for_copy() const;

  struct Block;

 private:
  std::unique_ptr<Block> block_;
  at::Tensor tensor_;
};

}  // namespace rtrain::ops
