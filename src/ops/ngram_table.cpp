#include "ops/ngram_table.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "kernels/cpu/ngram.h"
#include "ops/cuda_path.h"
#include "ops/transfer.h"

namespace rtrain::ops {
namespace {

std::vector<at::Tensor> ngram_trial(const at::TensorOptions& options) {
  const std::vector<std::vector<kernels::Ngram>> levels = {
      {{0, 0, -1, 0}, {0, 1, -2, 0}, {0, 2, -3, 0}, {0, 3, -4, 0}},
      {{0, 1, -5, 0}, {1, 0, -6, 0}, {1, 2, -7, 0}, {1, 3, -8, 0}}};
  const std::vector<kernels::NgramContext> contexts = {{0, 1, -0.5F}, {1, 3, -1.5F}, {}};
  return {NgramTable(levels, {3, 1, 0, 2, 1}).scores(contexts, 3, options.device())};
}

const CudaPath kNgramPath("n-gram scores", &ngram_trial);

// The bytes of `values`, not copied.
template <typename Value>
at::Tensor bytes_of(std::span<const Value> values) {
  return at::from_blob(const_cast<Value*>(values.data()), {static_cast<int64_t>(values.size_bytes())}, at::kByte);
}

}  // namespace

at::Tensor NgramTable::scores(std::span<const kernels::NgramContext> contexts, int64_t histories, at::Device device) {
  at::Tensor result = at::empty({histories, std::ssize(word_of_label_)}, at::TensorOptions(device).dtype(at::kFloat));
  kernels::NgramScoresTask task = {.order = std::ssize(levels_),
                                   .words = std::ssize(levels_[0]),
                                   .labels = std::ssize(word_of_label_),
                                   .histories = histories};
  if (kNgramPath.takes(result)) {
    send_to(device);
    const at::Tensor sent_contexts = to_tensor(to_array(bytes_of(contexts)), device);
    task.levels = static_cast<const kernels::Ngram* const*>(sent_addresses_.const_data_ptr());
    task.word_of_label = sent_words_.const_data_ptr<int32_t>();
    task.contexts = static_cast<const kernels::NgramContext*>(sent_contexts.const_data_ptr());
    task.scores = result.mutable_data_ptr<float>();
    launch(task, device);
    return result;
  }
  const at::Tensor on_host = device.is_cpu() ? result : at::empty(result.sizes(), at::kFloat);
  std::vector<const kernels::Ngram*> levels;
  levels.reserve(levels_.size());
  for (const std::vector<kernels::Ngram>& level : levels_) {
    levels.push_back(level.data());
  }
  task.levels = levels.data();
  task.word_of_label = word_of_label_.data();
  task.contexts = contexts.data();
  task.scores = on_host.mutable_data_ptr<float>();
  kernels::run(task);
  return device.is_cpu() ? result : to_tensor(to_array(on_host), device);
}

void NgramTable::send_to(at::Device device) {
  if (sent_words_.defined() && sent_words_.device() == device) {
    return;
  }
  sent_words_.reset();
  sent_levels_.clear();
  std::vector<int64_t> addresses;
  for (const std::vector<kernels::Ngram>& level : levels_) {
    // Not through pinned memory, which would stay reserved.
    sent_levels_.push_back(bytes_of(std::span(level)).to(device));
    addresses.push_back(reinterpret_cast<int64_t>(sent_levels_.back().const_data_ptr()));
  }
  sent_addresses_ = to_device(std::move(addresses), device);
  sent_words_ = to_tensor(Array::of(word_of_label_), device);
}

}  // namespace rtrain::ops
