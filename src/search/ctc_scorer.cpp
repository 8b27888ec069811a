#include "search/ctc_scoring.h"
#include "search/labels.h"
#include "search/scorer.h"

namespace rtrain {
namespace {

class CtcScorer final : public Scorer {
 public:
  CtcScorer(const Options& options, NodeBuilder& build, const Alphabet& alphabet) : end_(alphabet.end) {
    const Spec logits = build.input(options.at("from"));
    require_ctc_logits(options, logits);
    if (options.get("weight", 1.0) < 0) {
      throw options.error("weight", "a negative weight would favour what CTC finds impossible; use 0 or more");
    }
    blank_ = blank_label(options, build, logits.dim());
    labels_ = model_labels(options, alphabet, logits.dim(), blank_);
  }

  bool has_input() const override { return true; }
  std::unique_ptr<Scoring> start(const Sources& sources, Context&) const override {
    return ctc_scoring(*sources.input, {labels_, blank_, end_});
  }

 private:
  std::optional<int64_t> end_;
  int64_t blank_ = 0;
  std::vector<int64_t> labels_;
};

}  // namespace

std::unique_ptr<Scorer> make_ctc_scorer(const Options& options, NodeBuilder& build, const Alphabet& alphabet) {
  return std::make_unique<CtcScorer>(options, build, alphabet);
}

}  // namespace rtrain
