#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/array.h"
#include "base/value.h"

namespace rtrain {

// One sequence. Every array's first axis is time; a key without time has one frame.
struct Example {
  std::string tag;
  std::map<std::string, Array> data;
  // Of the keys that hold a recording.
  std::map<std::string, int64_t> sample_rates{};
};

// One data key of a batch: the sequences joined along time.
struct Column {
  Array values;
  Lengths lengths;
};

// Where in an epoch to go on: at `position` in the order, without that sequence's first `chunks_to_skip` chunks.
struct Cursor {
  int64_t position = 0;
  int64_t chunks_to_skip = 0;
};

// Plain host memory, so that it can still be saved after the device has failed.
struct Batch {
  std::vector<std::string> tags;
  // Sorting by these restores the corpus order.
  std::vector<int64_t> corpus_indices;
  std::map<std::string, Column> columns;
  // The point after this batch, and the share of the epoch's order that lies before this batch, from 0 to 1.
  Cursor next{};
  double progress = 0;
  // Of the first key that holds recordings. Only a batch from the loader has this.
  double audio_seconds = 0;
  // For each sequence, the sample rate of that key. Empty without one.
  std::vector<int64_t> sample_rates{};

  int64_t size() const { return std::ssize(tags); }
  Example example(int64_t index) const;
  Batch select(std::span<const int64_t> indices) const;

  // For crash reports, in a form that write_torch_file takes: strings become lists.
  Value to_value() const;
  static Batch from_value(const Value& value);
};

}  // namespace rtrain
