#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/value.h"
#include "data/batch.h"
#include "data/schema.h"

namespace rtrain {

// Lengths, unknown labels and padding over an epoch.
class EpochStatistics {
 public:
  explicit EpochStatistics(const Schema& schema);

  void add(const Example& example);
  void add(const Batch& batch);
  // Says that the batches have been added, and how many sequences they leave out.
  void set_dropped(int64_t count) { dropped_ = count; }

  Value to_value() const;
  std::string to_text() const;

 private:
  struct Key {
    Field field;
    // How many sequences have each length.
    std::map<int64_t, int64_t> lengths{};
    int64_t frames = 0;
    int64_t unknown = 0;
    int64_t batched_frames = 0;
    int64_t padded_frames = 0;
  };

  Value summary_of(const Key& key) const;

  std::map<std::string, Key> keys_;
  int64_t sequences_ = 0;
  int64_t batches_ = 0;
  int64_t batched_sequences_ = 0;
  std::optional<int64_t> dropped_;
};

}  // namespace rtrain
