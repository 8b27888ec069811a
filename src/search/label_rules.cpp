#include "search/label_rules.h"

#include "ops/transfer.h"
#include "search/labels.h"

namespace rtrain {
namespace {

at::Tensor tensor_unless_empty(std::vector<int64_t> labels) {
  return labels.empty() ? at::Tensor() : to_device(std::move(labels), at::kCPU);
}

}  // namespace

LabelRules::LabelRules(const Options& options, int64_t size, std::optional<int64_t> eos_label)
    : suppressed_(tensor_unless_empty(read_label_list(options, "suppress", size))),
      suppressed_first_(tensor_unless_empty(read_label_list(options, "suppress_first", size))) {
  std::vector<int64_t> ends = read_label_list(options, "other_eos_labels", size);
  std::erase(ends, eos_label);
  if (ends.empty()) {
    return;
  }
  if (!eos_label) {
    throw options.error("other_eos_labels", "these stand for the eos_label, but there is none");
  }
  ends.insert(ends.begin(), *eos_label);
  ends_ = tensor_unless_empty(std::move(ends));
}

LabelRules LabelRules::on(at::Device device) const {
  LabelRules moved = *this;
  for (at::Tensor* labels : {&moved.suppressed_, &moved.suppressed_first_, &moved.ends_}) {
    if (labels->defined()) {
      *labels = to_tensor(to_array(*labels), device);
    }
  }
  return moved;
}

void LabelRules::apply(const at::Tensor& logits, std::vector<int64_t> first_rows) const {
  if (suppressed_.defined()) {
    logits.index_fill_(1, suppressed_, kImpossible);
  }
  if (suppressed_first_.defined() && !first_rows.empty()) {
    const at::Tensor rows = to_device(std::move(first_rows), logits.device());
    logits.index_copy_(0, rows, logits.index_select(0, rows).index_fill_(1, suppressed_first_, kImpossible));
  }
  if (ends_.defined()) {
    // The maximum, so that a greedy search ends just where one of them is the likeliest label.
    const at::Tensor best = logits.index_select(1, ends_).amax(1, /*keepdim=*/true);
    logits.index_fill_(1, ends_, kImpossible).index_copy_(1, ends_.narrow(0, 0, 1), best);
  }
}

}  // namespace rtrain
