#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/mm.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "kernels/ctc_prefix.h"
#include "ops/transfer.h"
#include "search/ctc_scoring.h"

// The sum over the frame at which the next label starts is a matrix product of probabilities, in float64.
namespace rtrain {
namespace {

// With kLeastCtcLogProb, this bound keeps the terms of that product from becoming denormal, which would be slow.
constexpr double kLeastLogShare = -350;

// Solves x[t + 1] = stay[t] + logaddexp(x[t], enter[t]) from x[0] = -inf, for all frames at once.
at::Tensor forward_scores(const at::Tensor& enter, const at::Tensor& stay) {
  const at::Tensor stayed = stay.cumsum(1);
  const at::Tensor entered = (enter.narrow(1, 0, stay.size(1)) - (stayed - stay)).logcumsumexp(1);
  return at::constant_pad_nd(stayed + entered, {1, 0}, kImpossible);
}

// What the scorer knows of some hypotheses. Each tensor has a row for each, and its floats are float64. A time is a
// number of frames that are used up, from 0 to the batch's longest; what lies beyond a source's length is never read.
struct CtcPrefixes {
  // The source, its rows in the packed logits, and their number.
  std::vector<int64_t> sources;
  at::Tensor frames;
  at::Tensor lengths;
  // The last label, or the blank for an empty hypothesis.
  at::Tensor last_label;
  // Each frame's log-probability of that label, and of the blank.
  at::Tensor last_label_scores;
  at::Tensor blank_scores;
  // At each time, the log-probability of the paths that spell the hypothesis: those that end in a blank, and all.
  at::Tensor ends_in_blank;
  at::Tensor ends_in_any;
  // The log-probability of all label sequences that start with the hypothesis.
  at::Tensor score;

  // The tensors that a new label changes.
  std::array<at::Tensor*, 5> label_dependent() {
    return {&last_label, &last_label_scores, &ends_in_blank, &ends_in_any, &score};
  }

  CtcPrefixes select(const std::vector<int64_t>& rows) const {
    CtcPrefixes result = *this;
    result.sources.resize(rows.size());
    std::ranges::transform(rows, result.sources.begin(), [&](int64_t row) { return sources[row]; });
    const at::Tensor index = to_device(rows, score.device());
    for (at::Tensor* tensor : {&result.frames, &result.lengths, &result.blank_scores}) {
      *tensor = tensor->index_select(0, index);
    }
    for (at::Tensor* tensor : result.label_dependent()) {
      *tensor = tensor->index_select(0, index);
    }
    return result;
  }
};

class PlainCtcScoring final : public Scoring {
 public:
  PlainCtcScoring(const Sequences& logits, const CtcLabels& labels)
      : layout_(logits.layout),
        blank_(labels.blank),
        blank_is_a_label_(labels.blank_is_a_label()),
        probs_(logits.values.log_softmax(1, at::kDouble).clamp_min_(kernels::kLeastCtcLogProb).exp_()),
        columns_(to_device(labels.columns, layout_->device())),
        times_(at::arange(layout_->max_length() + 1, columns_.options())) {
    CtcPrefixes& empty = prefixes_;
    empty.sources.resize(layout_->size());
    std::iota(empty.sources.begin(), empty.sources.end(), 0);
    const at::Tensor starts = layout_->offsets_on_device().narrow(0, 0, layout_->size());
    empty.frames = (starts.unsqueeze(1) + times_.narrow(0, 0, layout_->max_length())).clamp_max(layout_->rows() - 1);
    empty.lengths = layout_->lengths_on_device().unsqueeze(1);
    empty.last_label = at::full_like(empty.lengths, blank_);
    empty.last_label_scores = empty.blank_scores = log_probs_of(empty, empty.last_label);
    empty.ends_in_any = empty.ends_in_blank = at::constant_pad_nd(empty.blank_scores.cumsum(1), {1, 0}, 0);
    empty.score = empty.ends_in_blank.narrow(1, 0, 1);
  }

  LabelScores scores(const std::vector<int64_t>& hypotheses) override {
    scored_ = hypotheses;
    const CtcPrefixes own = hypotheses.size() == prefixes_.sources.size() ? prefixes_ : prefixes_.select(hypotheses);
    const at::Tensor no_frame_left = times_ >= own.lengths;
    at::Tensor scores = start_scores(own.sources, own.ends_in_any.masked_fill(no_frame_left, kImpossible));
    // The last label can only start anew after a blank.
    const at::Tensor repeated = own.ends_in_blank + at::constant_pad_nd(own.last_label_scores, {0, 1}, 0);
    scores.scatter_(1, own.last_label, repeated.masked_fill(no_frame_left, kImpossible).logsumexp(1, true));
    // The blank's column stands for the end.
    scores.narrow(1, blank_, 1).copy_(own.ends_in_any.gather(1, own.lengths));
    extended_scores_ = scores.index_select(1, columns_);
    if (blank_is_a_label_) {
      extended_scores_.narrow(1, blank_, 1).fill_(kImpossible);
    }
    return {(extended_scores_ - own.score).to(at::kFloat).masked_fill_(own.score == kImpossible, kImpossible)};
  }

  void revisit(const std::vector<int64_t>& hypotheses) override { scores(hypotheses); }

  void extend(const Extensions& next) override {
    Extensions growing;
    std::vector<int64_t> places;
    for (int64_t i = 0; i < next.size(); ++i) {
      if (next.labels[i] != Extensions::kNoLabel) {
        growing.add(next.parents[i], next.labels[i]);
        places.push_back(i);
      }
    }
    if (growing.size() == 0) {
      prefixes_ = prefixes_.select(next.parents);
      return;
    }
    CtcPrefixes grown = grow(growing);
    if (growing.size() == next.size()) {
      prefixes_ = std::move(grown);
      return;
    }
    prefixes_ = prefixes_.select(next.parents);
    const at::Tensor index = to_device(std::move(places), layout_->device());
    const auto targets = prefixes_.label_dependent();
    for (size_t i = 0; i < targets.size(); ++i) {
      targets[i]->index_copy_(0, index, *grown.label_dependent()[i]);
    }
  }

 private:
  // The new hypotheses, each of which has a label.
  CtcPrefixes grow(const Extensions& next) const {
    std::vector<int64_t> score_indices(next.size());
    for (int64_t i = 0; i < next.size(); ++i) {
      const int64_t row = std::ranges::lower_bound(scored_, next.parents[i]) - scored_.begin();
      score_indices[i] = row * columns_.size(0) + next.labels[i];
    }
    const at::Tensor labels = columns_.index_select(0, to_device(next.labels, layout_->device())).unsqueeze(1);

    CtcPrefixes grown = prefixes_.select(next.parents);
    const at::Tensor enter = grown.ends_in_blank.where(labels == grown.last_label, grown.ends_in_any);
    grown.last_label = labels;
    grown.last_label_scores = log_probs_of(grown, labels);
    const at::Tensor ends_in_label = forward_scores(enter, grown.last_label_scores);
    grown.ends_in_blank = forward_scores(ends_in_label, grown.blank_scores);
    grown.ends_in_any = ends_in_label.logaddexp(grown.ends_in_blank);
    grown.score = extended_scores_.take(to_device(std::move(score_indices), layout_->device())).unsqueeze(1);
    return grown;
  }

  // [hypotheses, frames], for one label of each hypothesis.
  at::Tensor log_probs_of(const CtcPrefixes& prefixes, const at::Tensor& labels) const {
    return probs_.take(prefixes.frames * probs_.size(1) + labels).log();
  }

  // For each hypothesis and label, the log of the sum over t of exp(before[t]) * probs[t, label].
  at::Tensor start_scores(const std::vector<int64_t>& sources, const at::Tensor& before) const {
    const at::Tensor peak = before.amax(1, true).clamp_min(std::numeric_limits<double>::lowest());
    const at::Tensor log_shares = before - peak;
    const at::Tensor shares = log_shares.masked_fill(log_shares < kLeastLogShare, kImpossible).exp();

    const at::Tensor sums = at::empty({before.size(0), probs_.size(1)}, probs_.options());
    for (auto first = sources.begin(); first != sources.end();) {
      const auto last = std::upper_bound(first, sources.end(), *first);
      const int64_t row = first - sources.begin();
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
  bool blank_is_a_label_;
  at::Tensor probs_;
  // The column of `probs_` for each label of the search.
  at::Tensor columns_;
  at::Tensor times_;

  CtcPrefixes prefixes_;
  // The hypotheses of the last call of `scores`, and the score that each would have after each label.
  std::vector<int64_t> scored_;
  at::Tensor extended_scores_;
};

}  // namespace

std::unique_ptr<Scoring> plain_ctc_scoring(const Sequences& logits, const CtcLabels& labels) {
  return std::make_unique<PlainCtcScoring>(logits, labels);
}

}  // namespace rtrain
