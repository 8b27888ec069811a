#include "ops/pinned_buffer.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

namespace rtrain::ops {

struct PinnedBuffer::Block {
  at::Device device;
  // As many as a power of two.
  at::Tensor bytes;
  c10::Event copied;
};

namespace {

class PinnedPool {
 public:
  using Block = PinnedBuffer::Block;

  static PinnedPool& get() {
    static auto* const never_destroyed = new PinnedPool;
    return *never_destroyed;
  }

  std::unique_ptr<Block> take(int64_t least_bytes, at::Device device) {
    const auto size = int64_t(std::bit_ceil(uint64_t(std::max(least_bytes, kSmallestBlock))));
    const std::scoped_lock lock(mutex_);
    std::deque<std::unique_ptr<Block>>& spares = spares_[{device.index(), size}];
    if (spares.empty() || !spares.front()->copied.query()) {
      return std::make_unique<Block>(
          Block{device, at::empty({size}, at::dtype(at::kByte).pinned_memory(true)), c10::Event(device.type())});
    }
    std::unique_ptr<Block> block = std::move(spares.front());
    spares.pop_front();
    return block;
  }

  void give_back(std::unique_ptr<Block> block) {
    const std::scoped_lock lock(mutex_);
    spares_[{block->device.index(), block->bytes.numel()}].push_back(std::move(block));
  }

 private:
  static constexpr int64_t kSmallestBlock = 4096;

  std::mutex mutex_;
  // By device and size, the oldest first.
  std::map<std::pair<at::DeviceIndex, int64_t>, std::deque<std::unique_ptr<Block>>> spares_;
};

}  // namespace

PinnedBuffer::PinnedBuffer(at::IntArrayRef sizes, at::ScalarType type, at::Device device) {
  if (!device.has_index()) {
    device.set_index(at::accelerator::getDeviceIndex());
  }
  const int64_t bytes = c10::multiply_integers(sizes) * int64_t(c10::elementSize(type));
  block_ = PinnedPool::get().take(bytes, device);
  tensor_ = block_->bytes.narrow(0, 0, bytes).view(type).view(sizes);
}

PinnedBuffer::~PinnedBuffer() { PinnedPool::get().give_back(std::move(block_)); }

void PinnedBuffer::note_copy() { block_->copied.record(at::accelerator::getCurrentStream(block_->device.index())); }

void PinnedBuffer::wait_for_copy() const { block_->copied.synchronize(); }

}  // namespace rtrain::ops
