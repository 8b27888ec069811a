#include "data/example_stream.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "base/text.h"
#include "data/rate_check.h"

namespace rtrain {
namespace {

// Threads take work in blocks, to meet seldom. The size in bytes bounds what long sequences hold in memory.
constexpr int64_t kMostSequencesInBlock = 64;
constexpr int64_t kBytesInBlock = 1 << 20;
constexpr int64_t kBlocksAheadPerThread = 2;

struct Block {
  int64_t begin = 0;
  int64_t end = 0;
  std::vector<Example> examples{};
  // Stands in the place after the examples.
  std::exception_ptr failure{};
  int64_t bytes = 0;
  bool done = false;
};

bool fits(const Array& array, const Field& field) {
  const Shape& shape = array.shape();
  return array.dtype() == field.dtype && !shape.empty() && (field.has_time || shape[0] == 1) &&
         std::equal(shape.begin() + 1, shape.end(), field.frame_shape.begin(), field.frame_shape.end());
}

void check(const Example& example, const Schema& schema) {
  for (const auto& [key, field] : schema) {
    const auto found = example.data.find(key);
    if (found == example.data.end()) {
      throw InputError("lacks the key '{}'", key);
    }
    const Array& array = found->second;
    if (!fits(array, field)) {
      throw InputError("the key '{}' is {} {}, but the dataset declares {}", key, name_of(array.dtype()), array.shape(),
                       describe(field));
    }
  }
}

}  // namespace

class ExampleStream::Readers {
 public:
  Readers(Dataset& dataset, const LoadRequest& request)
      : schema_(dataset.schema()),
        epoch_(dataset.open(request.epoch, request.shard)),
        rng_(request.rng.derive(request.epoch).derive(request.shard.index)),
        most_blocks_(kBlocksAheadPerThread * std::max<int64_t>(request.threads, 1)),
        unclaimed_(request.start.position) {
    if (unclaimed_ < 0 || unclaimed_ > size()) {
      throw InputError("cannot go on at sequence {} of epoch {}, which has {}; has the data changed?", unclaimed_,
                       request.epoch, size());
    }
  }

  // Not in the constructor, so that a failure to start one thread still stops the others.
  void start_helpers(int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      helpers_.emplace_back([this] { help(); });
    }
  }

  ~Readers() { stop(); }

  const Epoch& epoch() const { return epoch_; }
  int64_t size() const { return std::ssize(epoch_.order); }

  std::optional<PlacedExample> next() {
    while (given_ == std::ssize(current_.examples)) {
      if (current_.failure) {
        std::rethrow_exception(current_.failure);
      }
      if (!advance()) {
        return std::nullopt;
      }
    }
    const int64_t position = current_.begin + given_;
    rates_.check(current_.examples[given_]);
    return PlacedExample{std::move(current_.examples[given_++]), position, epoch_.order[position]};
  }

  void stop() {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
    changed_.notify_all();
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  Example read(int64_t position) const {
    const int64_t index = epoch_.order[position];
    try {
      Rng rng = rng_.derive(position);
      Example example = epoch_.corpus->get(index, rng);
      check(example, schema_);
      return example;
    } catch (const std::exception& error) {
      const std::string tag = epoch_.corpus->tag(index);
      throw SequenceError(tag, fmt::format("sequence '{}': {}", excerpt(tag, 200), error.what()));
    }
  }

  void fill(Block& block) const {
    try {
      block.examples.reserve(block.end - block.begin);
      for (int64_t position = block.begin; position < block.end && !stopped_; ++position) {
        for (const auto& [key, array] : block.examples.emplace_back(read(position)).data) {
          block.bytes += std::ssize(array.bytes());
        }
      }
    } catch (...) {
      block.failure = std::current_exception();
    }
  }

  // Reads one more block if there is one and room for it, and otherwise waits for a change.
  void work_or_wait(Lock& lock) {
    if (unclaimed_ == size() || std::ssize(blocks_) >= most_blocks_) {
      changed_.wait(lock);
      return;
    }
    Block& block = blocks_.emplace_back(Block{.begin = unclaimed_, .end = std::min(unclaimed_ + block_size_, size())});
    unclaimed_ = block.end;
    lock.unlock();
    fill(block);
    lock.lock();
    block.done = true;
    const int64_t count = block.end - block.begin;
    const int64_t affordable = kBytesInBlock * count / (block.bytes + 1);
    block_size_ = std::clamp<int64_t>(std::min(affordable, 2 * count), 1, kMostSequencesInBlock);
    changed_.notify_all();
  }

  void help() {
    Lock lock(mutex_);
    while (!stopped_ && unclaimed_ < size()) {
      work_or_wait(lock);
    }
  }

  // Makes the next block the current one; false at the end.
  bool advance() {
    Lock lock(mutex_);
    while (!stopped_ && (!blocks_.empty() || unclaimed_ < size())) {
      if (!blocks_.empty() && blocks_.front().done) {
        current_ = std::move(blocks_.front());
        given_ = 0;
        blocks_.pop_front();
        changed_.notify_all();
        return true;
      }
      work_or_wait(lock);
    }
    return false;
  }

  const Schema schema_;
  const Epoch epoch_;
  const Rng rng_;
  const int64_t most_blocks_;

  // Only the thread that calls `next` uses these three.
  RateCheck rates_{schema_};
  Block current_;
  int64_t given_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Block> blocks_;
  int64_t unclaimed_;
  int64_t block_size_ = 1;
  std::atomic<bool> stopped_ = false;

  // Last, so that they have ended before anything else goes.
  std::vector<std::jthread> helpers_;
};

ExampleStream::ExampleStream(Dataset& dataset, const LoadRequest& request)
    : readers_(std::make_unique<Readers>(dataset, request)) {
  readers_->start_helpers(request.threads - 1);
}

ExampleStream::~ExampleStream() = default;

const Epoch& ExampleStream::epoch() const { return readers_->epoch(); }
int64_t ExampleStream::size() const { return readers_->size(); }
std::optional<PlacedExample> ExampleStream::next() { return readers_->next(); }
void ExampleStream::stop() { readers_->stop(); }

}  // namespace rtrain
