#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/rng.h"
#include "data/batch.h"
#include "data/batching.h"
#include "data/dataset.h"

namespace rtrain {

// One sequence could not be read. The message has the tag too.
class SequenceError : public InputError {
 public:
  SequenceError(std::string tag, std::string_view message) : InputError("{}", message), tag_(std::move(tag)) {}
  const std::string& tag() const { return tag_; }

 private:
  std::string tag_;
};

struct LoadRequest {
  int64_t epoch = 1;
  Shard shard{};
  // Each sequence's stream is derived from this, the epoch, the shard and its position.
  Rng rng{0};
  Cursor start{};
  // With 0 the caller's thread does all the work. The number changes no result.
  int64_t threads = 1;
};

// Reads one epoch ahead in the background and gives its batches in order. Unless the purpose is to train, it warns of
// sequences that the dataset leaves out of the epoch.
class Loader {
 public:
  Loader(Dataset& dataset, const BatchingRules& rules, const LoadRequest& request);
  ~Loader();

  // Nothing at the end of the epoch. A failure is thrown in its place, after all the batches before it.
  std::optional<Batch> next();

  // The sequences of the epoch before filtering and chunking, and how many of those read so far were dropped.
  int64_t num_sequences() const;
  int64_t num_dropped() const;

  // The corpus that the batches' `corpus_indices` are of.
  const Corpus& corpus() const;
  // Changes with the order of this shard's epoch, which a Cursor is a place in.
  std::string order_fingerprint() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rtrain
