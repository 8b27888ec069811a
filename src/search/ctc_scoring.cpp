#include "search/ctc_scoring.h"

#include "kernels/ctc_prefix.h"
#include "ops/cuda_path.h"
#include "ops/paths.h"
#include "ops/top_k.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

using kernels::CtcHypothesis;

// One launch and one small copy for the scores of a step, and the same for its new hypotheses.
class CudaCtcScoring final : public Scoring {
 public:
  CudaCtcScoring(const Sequences& logits, const CtcLabels& labels)
      : layout_(logits.layout),
        labels_(labels),
        logits_(logits.values.detach().contiguous()),
        log_sums_(ops::log_sum_exp(logits_)),
        columns_(to_device(labels.columns, logits_.device())),
        frames_{.logits = ops::matrix_of(logits_),
                .log_sums = log_sums_.const_data_ptr<double>(),
                .offsets = layout_->offsets_on_device().const_data_ptr<int64_t>(),
                .longest = layout_->max_length(),
                .columns = columns_.const_data_ptr<int64_t>(),
                .labels = std::ssize(labels.columns),
                .blank = labels.blank,
                .impossible_label = labels.blank_is_a_label() ? labels.blank : -1} {
    for (int64_t source = 0; source < layout_->size(); ++source) {
      hypotheses_.push_back({.row = source, .source = source, .last_column = labels.blank});
    }
    write_prefixes(hypotheses_);
  }

  LabelScores scores(const std::vector<int64_t>& hypotheses) override {
    std::vector<CtcHypothesis> scored;
    std::vector<int64_t> group_offsets;
    for (const int64_t hypothesis : hypotheses) {
      if (scored.empty() || scored.back().source != hypotheses_[hypothesis].source ||
          std::ssize(scored) - group_offsets.back() == kernels::CtcScoresTask::kLargestGroup) {
        group_offsets.push_back(std::ssize(scored));
      }
      scored.push_back(hypotheses_[hypothesis]);
    }
    group_offsets.push_back(std::ssize(scored));

    const at::Tensor table = send(scored, group_offsets);
    const at::Tensor result = logits_.new_empty({std::ssize(scored), frames_.labels}, at::kFloat);
    ops::launch(kernels::CtcScoresTask{frames_, prefixes_.const_data_ptr<double>(), hypotheses_in(table),
                                       table.const_data_ptr<int64_t>() + table.numel() - group_offsets.size(),
                                       std::ssize(group_offsets) - 1, result.mutable_data_ptr<float>()},
                logits_.device());
    return {result};
  }

  void revisit(const std::vector<int64_t>& hypotheses) override { scores(hypotheses); }

  void extend(const Extensions& next) override {
    std::vector<CtcHypothesis> parents(next.size());
    std::vector<CtcHypothesis> extended(next.size());
    for (int64_t i = 0; i < next.size(); ++i) {
      extended[i] = parents[i] = hypotheses_[next.parents[i]];
      extended[i].row = i;
      if (next.labels[i] != Extensions::kNoLabel) {
        parents[i].label = next.labels[i];
        extended[i].last_column = labels_.columns.at(next.labels[i]);
      }
    }
    write_prefixes(parents);
    hypotheses_ = std::move(extended);
  }

 private:
  // The hypotheses and then `rest`, in one copy.
  at::Tensor send(const std::vector<CtcHypothesis>& hypotheses, const std::vector<int64_t>& rest = {}) const {
    std::vector<int64_t> table;
    for (const auto& [row, source, last_column, label] : hypotheses) {
      table.insert(table.end(), {row, source, last_column, label});
    }
    table.insert(table.end(), rest.begin(), rest.end());
    return to_device(std::move(table), logits_.device());
  }
  static const CtcHypothesis* hypotheses_in(const at::Tensor& table) {
    return static_cast<const CtcHypothesis*>(table.const_data_ptr());
  }

  // The first call writes those of empty hypotheses.
  void write_prefixes(const std::vector<CtcHypothesis>& parents) {
    const at::Tensor table = send(parents);
    const at::Tensor extended = log_sums_.new_empty({std::ssize(parents), frames_.prefix_size()});
    ops::launch(kernels::CtcExtendTask{frames_, prefixes_.defined() ? prefixes_.const_data_ptr<double>() : nullptr,
                                       hypotheses_in(table), std::ssize(parents), extended.mutable_data_ptr<double>()},
                logits_.device());
    prefixes_ = extended;
  }

  LayoutPtr layout_;
  CtcLabels labels_;
  at::Tensor logits_;
  at::Tensor log_sums_;
  at::Tensor columns_;
  kernels::CtcFrames frames_;
  std::vector<CtcHypothesis> hypotheses_;
  // A row for each hypothesis, as CtcFrames describes it.
  at::Tensor prefixes_;
};

// Three steps with a repeated label, a hypothesis that waits, and more frames than a warp has threads.
std::vector<at::Tensor> ctc_scoring_trial(const at::TensorOptions& options) {
  const Sequences logits{ops::trial_input({37, 5}, options, 1), Layout::make({35, 2}, options.device())};
  const std::unique_ptr<Scoring> scoring = ctc_scoring(logits, {{0, 1, 2, 3, 4}, 4, 4});
  std::vector<at::Tensor> scores = {scoring->scores({0, 1}).values};
  scoring->extend({{0, 0, 1}, {1, 2, 0}});
  scores.push_back(scoring->scores({0, 2}).values);
  scoring->extend({{0, 1, 2}, {1, Extensions::kNoLabel, 3}});
  scores.push_back(scoring->scores({0, 1, 2}).values);
  return scores;
}

const ops::CudaPath kCtcScoringPath("CTC prefix scores", &ctc_scoring_trial);

}  // namespace

std::unique_ptr<Scoring> ctc_scoring(const Sequences& logits, const CtcLabels& labels) {
  if (kCtcScoringPath.takes(logits.values)) {
    return std::make_unique<CudaCtcScoring>(logits, labels);
  }
  return plain_ctc_scoring(logits, labels);
}

}  // namespace rtrain
