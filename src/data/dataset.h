#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/rng.h"
#include "data/batch.h"
#include "data/schema.h"

namespace rtrain {

struct Provenance;

// Where a sequence lies in a longer recording.
struct Placement {
  std::string recording;
  double offset = 0;
  // From 0.
  int64_t channel = 0;
};

// Sequences with random access. Immutable, and safe across threads.
class Corpus {
 public:
  virtual ~Corpus() = default;

  virtual Schema schema() const = 0;
  virtual int64_t size() const = 0;
  virtual std::string tag(int64_t index) const = 0;
  // Only orders: true lengths are known after `get`.
  virtual double sort_key(int64_t index) const = 0;
  virtual Example get(int64_t index, Rng& rng) const = 0;
  // The true length of one key. Unless a corpus knows better, this reads the sequence.
  virtual int64_t length(int64_t index, const std::string& key) const;
  // The text that a key's labels were made of, as it was written; for an n-best list each of its texts. Empty if the
  // corpus has only the labels.
  virtual std::vector<std::string> written_texts(int64_t index, const std::string& key) const;
  virtual Provenance provenance() const;
  // Nothing unless the sequence is a segment, or a channel, of a recording.
  virtual std::optional<Placement> placement(int64_t index) const;
};

using CorpusPtr = std::shared_ptr<const Corpus>;
using Indices = std::vector<int64_t>;

struct Shard {
  int64_t index = 0;
  int64_t count = 1;
};

struct Epoch {
  CorpusPtr corpus;
  Indices order;
  // Sentences on the sequences that no shard of this epoch has.
  std::vector<std::string> omissions{};
};

class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual Schema schema() const = 0;
  // Depends on the config and the arguments alone. The shards of an epoch are disjoint and together cover it.
  virtual Epoch open(int64_t epoch, Shard shard) = 0;
};

}  // namespace rtrain
