#include <ATen/ops/cat.h>
#include <fmt/format.h>

#include "nn/class_groups.h"
#include "ops/ctc.h"

namespace rtrain {
namespace {

// Names the sequences that have no alignment. Only the device knows their labels, so the host gets those later.
Context::LateNotices notices_of_short_sequences(const at::Tensor& is_too_short, const LayoutPtr& frames,
                                                const Sequences& targets) {
  const auto make = [frames, layout = targets.layout](const std::vector<double>& numbers) {
    std::vector<Context::Notice> notices;
    const auto labels = numbers.begin() + frames->size();
    for (int64_t i = 0; i < frames->size(); ++i) {
      if (numbers[i] == 0) {
        continue;
      }
      const std::vector<int64_t> target(labels + layout->offsets()[i], labels + layout->offsets()[i + 1]);
      const int64_t needed = ops::ctc_frames_needed(target);
      const int64_t length = frames->lengths()[i];
      const std::string cause = length < needed
                                    ? fmt::format("too short for its CTC target ({} frames, {} needed)", length, needed)
                                    : "logits of -inf rule out every alignment with its CTC target";
      notices.push_back(
          {sequence_in_batch(*frames, i), cause + ", so it adds 0 to the loss; the score :long_enough leaves it out"});
    }
    return notices;
  };
  return {at::cat({is_too_short, targets.values.to(at::kFloat)}), make};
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
    const at::Tensor log_likelihoods = ops::ctc_log_likelihood(logits, targets, blank_);
    const at::Tensor sum = ops::ctc_loss(log_likelihoods);
    const at::Tensor is_too_short = log_likelihoods.isneginf().to(at::kFloat);
    context.late_notices.push_back(notices_of_short_sequences(is_too_short, logits.layout, targets));
    return {.sum = sum,
            .count = targets.layout->rows(),
            .too_short = is_too_short.mul(targets.layout->lengths_on_device()).sum()};
  }

 private:
  int64_t blank_;
};

}  // namespace

void register_ctc_loss(Registry& registry) { registry.add<LossClass>("ctc", maker_of<CtcLoss>()); }

}  // namespace rtrain
