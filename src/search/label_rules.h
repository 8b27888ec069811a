#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "config/options.h"

namespace rtrain {

// The options suppress, suppress_first and other_eos_labels, which change a decoder's logits in a search.
class LabelRules {
 public:
  // None.
  LabelRules() = default;
  // `size` is the number of the decoder's labels.
  LabelRules(const Options& options, int64_t size, std::optional<int64_t> eos_label);

  // The same rules, ready for logits on this device.
  LabelRules on(at::Device device) const;

  // Changes [rows, labels] in place. `first_rows` are those that score the first label after the prompt.
  void apply(const at::Tensor& logits, std::vector<int64_t> first_rows) const;

 private:
  // Each is int64, or undefined for no labels. The ends start with the eos_label.
  at::Tensor suppressed_, suppressed_first_, ends_;
};

}  // namespace rtrain
