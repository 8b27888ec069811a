#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/mm.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "ops/transfer.h"
#include "search/labels.h"
#include "search/scorer.h"

// CTC prefix scores (Graves, 2008; Watanabe et al., 2017): a hypothesis scores the log-probability of all label
// sequences that start with it, and, once it has ended, that of itself. The sum over the frame at which the next label
// starts is a matrix product, so every label is scored, not only a few likely ones.
namespace rtrain {
namespace {

constexpr double kLogZero = -std::numeric_limits<double>::infinity();
// These keep every factor of that product, and every term, a normal double.
constexpr double kLeastLogProb = -300;
constexpr double kLeastLogShare = -350;

// Solves x[t + 1] = stay[t] + logaddexp(x[t], enter[t]) from x[0] = -inf, for all frames at once.
at::Tensor forward_scores(const at::Tensor& enter, const at::Tensor& stay) {
  const at::Tensor stayed = stay.cumsum(1);
  const at::Tensor entered = (enter.narrow(1, 0, stay.size(1)) - (stayed - stay)).logcumsumexp(1);
  return at::constant_pad_nd(stayed + entered, {1, 0}, kLogZero);
}

// All of it is float64. Times count the frames that are used up, from 0 to the batch's longest; what lies beyond a
// source's own length is never read.
class CtcScoring final : public Scoring {
 public:
  CtcScoring(const Sequences& logits, int64_t blank, const std::vector<int64_t>& labels, std::optional<int64_t> end)
      : layout_(logits.layout),
        blank_(blank),
        probs_(logits.values.log_softmax(1, at::kDouble).clamp_min_(kLeastLogProb).exp_()),
        columns_(to_device(labels, layout_->device())),
        sources_(layout_->size()) {
    std::iota(sources_.begin(), sources_.end(), 0);
    blank_is_a_label_ = blank < std::ssize(labels) && end != blank && labels[blank] == blank;

    const at::Tensor starts = layout_->offsets_on_device().narrow(0, 0, layout_->size());
    times_ = at::arange(layout_->max_length() + 1, columns_.options());
    frames_ = (starts.unsqueeze(1) + times_.narrow(0, 0, layout_->max_length())).clamp_max(layout_->rows() - 1);
    lengths_ = layout_->lengths_on_device().unsqueeze(1);

    blank_scores_ = log_probs_of(at::full_like(lengths_, blank));
    in_blank_ = at::constant_pad_nd(blank_scores_.cumsum(1), {1, 0}, 0);
    in_any_ = in_blank_;
    prefix_ = in_blank_.narrow(1, 0, 1);
  }

  at::Tensor scores() override {
    const at::Tensor over = times_ >= lengths_;
    at::Tensor scores = start_scores(in_any_.masked_fill(over, kLogZero));
    if (last_.defined()) {
      // The last label can only start anew after a blank.
      const at::Tensor again = in_blank_ + at::constant_pad_nd(last_scores_, {0, 1}, 0);
      scores.scatter_(1, last_, again.masked_fill(over, kLogZero).logsumexp(1, true));
    }
    scores.narrow(1, blank_, 1).copy_(in_any_.gather(1, lengths_));
    extended_ = scores.index_select(1, columns_);
    if (blank_is_a_label_) {
      extended_.narrow(1, blank_, 1).fill_(kLogZero);
    }
    return (extended_ - prefix_).to(at::kFloat).masked_fill_(prefix_ == kLogZero, kLogZero);
  }

  void extend(const Extensions& next) override {
    const at::Tensor rows = to_device(next.rows, layout_->device());
    const at::Tensor chosen = to_device(next.labels, layout_->device());
    prefix_ = extended_.take(rows * extended_.size(1) + chosen).unsqueeze(1);

    std::vector<int64_t> sources(next.rows.size());
    std::ranges::transform(next.rows, sources.begin(), [&](int64_t row) { return sources_[row]; });
    sources_ = std::move(sources);
    for (at::Tensor* state : {&frames_, &lengths_, &blank_scores_, &in_blank_, &in_any_}) {
      *state = state->index_select(0, rows);
    }

    const at::Tensor labels = columns_.index_select(0, chosen).unsqueeze(1);
    const at::Tensor enter =
        last_.defined() ? in_blank_.where(labels == last_.index_select(0, rows), in_any_) : in_any_;
    last_ = labels;
    last_scores_ = log_probs_of(labels);
    const at::Tensor in_label = forward_scores(enter, last_scores_);
    in_blank_ = forward_scores(in_label, blank_scores_);
    in_any_ = in_label.logaddexp(in_blank_);
  }

 private:
  // [hypotheses, frames] for one label each.
  at::Tensor log_probs_of(const at::Tensor& labels) const {
    return probs_.take(frames_ * probs_.size(1) + labels).log();
  }

  // For each label, the log of the sum over t of exp(before[t]) * probs[t, label].
  at::Tensor start_scores(const at::Tensor& before) const {
    const at::Tensor peak = before.amax(1, true).clamp_min(std::numeric_limits<double>::lowest());
    const at::Tensor log_shares = before - peak;
    const at::Tensor shares = log_shares.masked_fill(log_shares < kLeastLogShare, kLogZero).exp();

    const at::Tensor sums = at::empty({before.size(0), probs_.size(1)}, probs_.options());
    for (auto first = sources_.begin(); first != sources_.end();) {
      const auto last = std::upper_bound(first, sources_.end(), *first);
      const int64_t row = first - sources_.begin();
      const int64_t length = layout_->lengths()[*first];
      at::Tensor out = sums.narrow(0, row, last - first);
      at::mm_out(out, shares.narrow(0, row, last - first).narrow(1, 0, length),
                 probs_.narrow(0, layout_->offsets()[*first], length));
      first = last;
    }
    return sums.log_().add_(peak);
  }

  LayoutPtr layout_;
  int64_t blank_;
  // Whether the search can choose a label that has the blank's number here, and that CTC thus never gives.
  bool blank_is_a_label_ = false;
  at::Tensor probs_;
  at::Tensor columns_;
  at::Tensor times_;

  // The rest has a row for each hypothesis. First its source, that source's rows of `probs_`, and their number.
  std::vector<int64_t> sources_;
  at::Tensor frames_;
  at::Tensor lengths_;
  // Its last label, undefined while it is empty, and the frames' log-probabilities of that and of the blank.
  at::Tensor last_;
  at::Tensor last_scores_;
  at::Tensor blank_scores_;
  // At each time, the log-probability of the paths that spell it: those that end in a blank, and all.
  at::Tensor in_blank_;
  at::Tensor in_any_;
  // Its score, and that after each label.
  at::Tensor prefix_;
  at::Tensor extended_;
};

class CtcScorer final : public Scorer {
 public:
  CtcScorer(const Options& options, NodeBuilder& build, const Alphabet& alphabet) : end_(alphabet.end) {
    const Spec logits = build.input(options.at("from"));
    require_ctc_logits(options, logits);
    if (options.get("weight", 1.0) < 0) {
      throw options.error("weight", "a negative weight would favour what CTC finds impossible; use 0 or more");
    }
    blank_ = blank_label(options, logits.dim());
    labels_ = model_labels(options, alphabet, logits.dim(), blank_);
  }

  bool has_input() const override { return true; }
  std::unique_ptr<Scoring> start(const Batch& batch, Context&) const override {
    return std::make_unique<CtcScoring>(*batch.input, blank_, labels_, end_);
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
