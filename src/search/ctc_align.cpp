#include <ATen/TensorOperators.h>

#include <cmath>

#include "ops/ctc_align.h"
#include "ops/transfer.h"
#include "search/labels.h"
#include "search/nodes.h"

namespace rtrain {
namespace {

// The best CTC path through the target, or through the best hypothesis of a search.
class CtcAlign final : public Node {
 public:
  CtcAlign(const Options& options, NodeBuilder& build) {
    const Spec logits = build.input("from");
    require_ctc_logits(options, logits);
    blank_ = blank_label(options, build, logits.dim());
    const Spec target = build.search_input(options.at("target"));
    takes_best_ = target.search.has_value();
    if (!target.classes || !target.has_time || !target.frame_shape.empty() || target.classes > logits.dim() ||
        (target.nesting != 0 && !takes_best_)) {
      throw options.error("target", "expected labels or a search for each sequence of `from` ({}), found {}",
                          logits.describe(), target.describe());
    }
    build.output({.kind = Spec::Kind::integer,
                  .classes = logits.dim(),
                  .alignment = Spec::Alignment{blank_, takes_best_ ? target.search->vocab_of : target.origin}});
    build.output({}, "scores");
  }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    const Sequences targets = takes_best_ ? best_hypotheses(inputs[1]) : inputs[1];
    const ops::CtcAlignment found = ops::ctc_align(inputs[0], targets, blank_, context.recording_goes_on);
    const auto name_misfits = [frames = inputs[0].layout, labels = targets.layout](const std::vector<double>& scores) {
      std::vector<Context::Notice> notices;
      for (int64_t i = 0; i < frames->size(); ++i) {
        if (!std::isfinite(scores[i])) {
          notices.push_back(
              {i, fmt::format("its {} labels have no alignment with its {} frames, so it gets only blanks",
                              labels->lengths()[i], frames->lengths()[i])});
        }
      }
      return notices;
    };
    context.late_notices.push_back({found.path_scores, name_misfits});
    return {inputs[0].with_values(found.paths.values), inputs[0].with_values(found.frame_scores)};
  }

 private:
  static Sequences best_hypotheses(const Sequences& all) {
    const Layout::Nesting& nesting = all.layout->nesting();
    std::vector<int64_t> rows;
    Lengths lengths;
    for (int64_t i = 0; i < all.layout->size(); ++i) {
      if (nesting.owners[i] == std::ssize(lengths)) {
        lengths.push_back(all.layout->lengths()[i]);
        for (int64_t row = all.layout->offsets()[i]; row < all.layout->offsets()[i + 1]; ++row) {
          rows.push_back(row);
        }
      }
    }
    return {all.values.index_select(0, to_device(std::move(rows), all.values.device())),
            nesting.outer->with_lengths(std::move(lengths))};
  }

  int64_t blank_;
  bool takes_best_;
};

}  // namespace

void register_ctc_align(Registry& registry) { registry.add<NodeClass>("ctc_align", maker_of<CtcAlign>()); }

}  // namespace rtrain
