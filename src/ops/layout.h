#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/array.h"

namespace rtrain {

class Layout;
using LayoutPtr = std::shared_ptr<const Layout>;

// Where the frames of a value lie among those of the data key that it comes from, such as a recording's samples.
// Frame i covers `step` of these, from start + i * step on. A step of 0 says that this is not known.
struct FrameTimes {
  int64_t step = 0;
  int64_t start = 0;

  int64_t start_of(int64_t frame) const { return start + frame * step; }
};

// One time axis of one batch: where each sequence's rows are. Lengths live on the host, so new ones need no
// synchronisation; device indices are made once and kept. For one thread at a time.
class Layout {
 public:
  // Chunks and hypotheses are sequences of their own that belong to a sequence of `outer`.
  struct Nesting {
    LayoutPtr outer;
    // For each sequence here, its index in `outer`; never decreasing.
    std::vector<int64_t> owners;
  };

  Layout(Lengths lengths, at::Device device, Nesting nesting, FrameTimes times = {});
  static LayoutPtr make(Lengths lengths, at::Device device, Nesting nesting = {}, FrameTimes times = {});

  // For a batch that is filled up to a bucket: max_length() is `longest`, whatever the lengths.
  static std::shared_ptr<Layout> make_filled(Lengths lengths, int64_t longest, at::Device device);
  // The new lengths must give the same size() and rows(). The indices change in place, where a captured graph reads
  // them.
  void change_lengths(Lengths lengths);
  // If so, what the host does must not depend on single lengths, since a captured graph repeats it for others.
  bool is_filled() const { return is_filled_; }

  // The same sequences, with the same owners, at other lengths.
  LayoutPtr with_lengths(Lengths lengths, FrameTimes times = {}) const {
    return make(std::move(lengths), device_, nesting_, times);
  }
  // One row a sequence, for values without time.
  LayoutPtr without_time() const { return with_lengths(Lengths(lengths_.size(), 1)); }

  int64_t size() const { return std::ssize(lengths_); }
  int64_t rows() const { return offsets_.back(); }
  int64_t max_length() const { return max_length_; }
  const Lengths& lengths() const { return lengths_; }
  // size() + 1 entries.
  const Lengths& offsets() const { return offsets_; }
  at::Device device() const { return device_; }
  const Nesting& nesting() const { return nesting_; }
  FrameTimes times() const { return times_; }

  // On the device, int64 [rows]: each row's position in its sequence, and that sequence's index.
  const at::Tensor& positions() const;
  const at::Tensor& sequence_of_row() const;
  // On the device, int64 [rows]: each row's place in a padded [size * max_length] array.
  const at::Tensor& padded_places() const;

  // From [rows, ...] to [size, max_length, ...], at least one frame long.
  at::Tensor padded(const at::Tensor& values, const at::Scalar& filler = 0) const;
  // Back to [rows, ...], from an array that may be longer than max_length.
  at::Tensor unpadded(const at::Tensor& padded) const;

  // On the device, int64 [size] and [size + 1].
  const at::Tensor& lengths_on_device() const;
  const at::Tensor& offsets_on_device() const;

  // Any other index: computed on the host and sent to the device, as `type`, on the first call with this name. The rule
  // is kept, so it must capture by value.
  using Rule = std::function<std::vector<int64_t>(const Layout&)>;
  const at::Tensor& index(const std::string& name, Rule rule, at::ScalarType type = at::kLong) const;

 private:
  struct Index {
    at::Tensor values;
    Rule rule;
  };

  Lengths lengths_;
  Lengths offsets_;
  int64_t max_length_ = 0;
  bool is_filled_ = false;
  at::Device device_;
  Nesting nesting_;
  FrameTimes times_;
  mutable std::map<std::string, Index> indices_;
};

// The one type on the edges of the graph: `values` is [rows, ...], without padding.
struct Sequences {
  at::Tensor values;
  LayoutPtr layout;

  Sequences with_values(at::Tensor other) const { return {std::move(other), layout}; }
  // Sequence `index` as a batch of one.
  Sequences select(int64_t index) const;
};

}  // namespace rtrain
