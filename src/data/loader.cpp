#include "data/loader.h"

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "base/digest.h"
#include "data/batcher.h"
#include "data/example_stream.h"
#include "data/recurring_warning.h"

namespace rtrain {
namespace {

constexpr size_t kBatchesAhead = 4;

// A batch, a failure, or with neither the end of the epoch.
struct Outcome {
  std::optional<Batch> batch;
  std::exception_ptr failure;
  int64_t dropped = 0;
};

}  // namespace

struct Loader::State {
  State(Dataset& dataset, const BatchingRules& rules, const LoadRequest& request)
      : stream(dataset, request),
        batcher(rules, dataset.schema(), stream.size()),
        chunks_to_skip(request.start.chunks_to_skip) {
    if (rules.purpose != BatchingRules::Purpose::train && request.shard.index == 0) {
      for (const std::string& omission : stream.epoch().omissions) {
        // The numbers after the cause may differ in every epoch.
        warn_first_time("sequences_left_out", omission.substr(0, omission.find(" leaves out ")), omission);
      }
    }
    if (request.threads > 0) {
      producer = std::jthread([this] { produce_ahead(); });
    }
  }

  ~State() {
    stream.stop();
    const std::scoped_lock lock(mutex);
    stopped = true;
    changed.notify_all();
  }

  std::optional<Batch> next_batch() {
    while (true) {
      if (std::optional<Batch> batch = batcher.pop()) {
        return batch;
      }
      std::optional<PlacedExample> sequence = stream.next();
      if (!sequence) {
        return batcher.flush();
      }
      batcher.add(std::move(*sequence), std::exchange(chunks_to_skip, 0));
    }
  }

  Outcome produce() {
    Outcome outcome;
    try {
      outcome.batch = next_batch();
    } catch (...) {
      outcome.failure = std::current_exception();
    }
    outcome.dropped = batcher.num_dropped();
    return outcome;
  }

  void produce_ahead() {
    for (bool more = true; more;) {
      Outcome outcome = produce();
      more = outcome.batch.has_value();
      std::unique_lock lock(mutex);
      ready.push_back(std::move(outcome));
      changed.notify_all();
      changed.wait(lock, [&] { return stopped || !more || ready.size() < kBatchesAhead; });
      more = more && !stopped;
    }
  }

  Outcome take() {
    if (!producer.joinable()) {
      return produce();
    }
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return !ready.empty(); });
    Outcome outcome = std::move(ready.front());
    ready.pop_front();
    changed.notify_all();
    return outcome;
  }

  // The producer's, if there is one.
  ExampleStream stream;
  Batcher batcher;
  int64_t chunks_to_skip;

  // The caller's.
  Outcome latest;
  bool ended = false;

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Outcome> ready;
  bool stopped = false;
  // Last, so that it has ended before anything else goes.
  std::jthread producer;
};

Loader::Loader(Dataset& dataset, const BatchingRules& rules, const LoadRequest& request)
    : state_(std::make_unique<State>(dataset, rules, request)) {}

Loader::~Loader() = default;

std::optional<Batch> Loader::next() {
  Outcome& latest = state_->latest;
  if (!state_->ended) {
    latest = state_->take();
    state_->ended = !latest.batch;
  }
  if (latest.failure) {
    std::rethrow_exception(latest.failure);
  }
  return std::exchange(latest.batch, std::nullopt);
}

int64_t Loader::num_sequences() const { return state_->stream.size(); }
int64_t Loader::num_dropped() const { return state_->latest.dropped; }

const Corpus& Loader::corpus() const { return *state_->stream.epoch().corpus; }

std::string Loader::order_fingerprint() const {
  Digest digest;
  for (const int64_t index : state_->stream.epoch().order) {
    digest.add(index);
  }
  return digest.hex();
}

}  // namespace rtrain
