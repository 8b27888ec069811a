#include <fmt/format.h>

#include "nn/class_groups.h"
#include "ops/ctc.h"

namespace rtrain {
namespace {

void notice_short_sequences(const Layout& frames, const Sequences& targets, Context& context) {
  const Lengths needed = ops::ctc_frames_needed(targets);
  for (int64_t i = 0; i < frames.size(); ++i) {
    if (frames.lengths()[i] < needed[i]) {
      context.notices.push_back(
          {sequence_in_batch(frames, i),
           fmt::format("too short for its CTC target ({} frames, {} needed), so it adds 0 to the loss",
                       frames.lengths()[i], needed[i])});
    }
  }
}

class CtcLoss final : public Loss {
 public:
  CtcLoss(const Options& options, NodeBuilder& build) {
    const Spec logits = build.dense_sequence_input("from");
    const Spec target = build.label_input("target");
    require_time(options.at("target"), target);
    require_same_nesting(options.at("target"), target, logits);
    blank_ = options.at_least("blank_index", 0, logits.dim() - 1);
    if (blank_ >= logits.dim()) {
      throw options.error("blank_index", "is {}, but the logits have labels 0 to {}", blank_, logits.dim() - 1);
    }
    build.use_blank(options, blank_);
  }

  LossValue forward(const Inputs& inputs, Context& context) const override {
    const Sequences& logits = inputs[0];
    const Sequences& targets = inputs[1];
    const at::Tensor sum = ops::ctc_loss(logits, targets, blank_);
    notice_short_sequences(*logits.layout, targets, context);
    return {targets.layout->rows() == 0 ? sum.detach() : sum, targets.layout->rows()};
  }

 private:
  int64_t blank_;
};

}  // namespace

void register_ctc_loss(Registry& registry) { registry.add<LossClass>("ctc", maker_of<CtcLoss>()); }

}  // namespace rtrain
