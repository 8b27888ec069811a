#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "distributed/ranks.h"

namespace rtrain {

// Sums gradients over the ranks in buckets, each sent as soon as the backward pass has filled it.
// Lists have an entry for each parameter; an undefined tensor is a gradient that nothing has reached.
class GradientReducer {
 public:
  GradientReducer(const Ranks& ranks, const std::vector<at::Tensor>& parameters, int64_t bucket_bytes);
  ~GradientReducer();
  GradientReducer(const GradientReducer&) = delete;
  GradientReducer& operator=(const GradientReducer&) = delete;

  // Runs `backward`, a torch::autograd::grad over this rank's whole batch, and sends buckets of `accumulated` plus the
  // new gradients meanwhile. If it throws, what was sent stays valid and `finish` sends the rest.
  void overlap(const std::vector<at::Tensor>& accumulated, const std::function<void()>& backward);

  // Takes this rank's gradients since the last update and gives their sums, which are valid until the next call of
  // `overlap` or `finish`. Every rank calls it for every update, with or without `overlap` before.
  std::vector<at::Tensor> finish(const std::vector<at::Tensor>& gradients);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rtrain
