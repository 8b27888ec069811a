#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "kernels/ngram.h"

namespace rtrain::ops {

// Scores all labels by an n-gram model. A GPU gets the model once, and then only a few numbers for each history.
class NgramTable {
 public:
  // See kernels::NgramScoresTask. The levels must outlive the table.
  NgramTable(std::span<const std::vector<kernels::Ngram>> levels, std::vector<int32_t> word_of_label)
      : levels_(levels), word_of_label_(std::move(word_of_label)) {}

  // float32 [histories, labels], from the contexts of each history in turn.
  at::Tensor scores(std::span<const kernels::NgramContext> contexts, int64_t histories, at::Device device);

 private:
  void send_to(at::Device device);

  std::span<const std::vector<kernels::Ngram>> levels_;
  std::vector<int32_t> word_of_label_;
  // Copies on the GPU that was used last, and the address of each level there.
  std::vector<at::Tensor> sent_levels_;
  at::Tensor sent_addresses_;
  at::Tensor sent_words_;
};

}  // namespace rtrain::ops
