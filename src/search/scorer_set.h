#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "search/hypotheses.h"
#include "search/scorer.h"

namespace rtrain {

// Chosen labels with their scores, on the host.
class Choices {
 public:
  // `parts` has, for each label, the score of each scorer. A weighted sum that is NaN is an Error.
  Choices(std::vector<int32_t> labels, std::vector<double> parts, std::span<const double> weights);

  int32_t label(int64_t choice) const { return labels_[choice]; }
  // The weighted sum.
  double score(int64_t choice) const { return scores_[choice]; }
  std::span<const double> parts(int64_t choice) const {
    return std::span(parts_).subspan(choice * num_parts_, num_parts_);
  }

 private:
  std::vector<int32_t> labels_;
  std::vector<double> scores_;
  std::vector<double> parts_;
  size_t num_parts_;
};

// What all scorers say of the next label of some hypotheses, with a row for each.
class StepScores {
 public:
  StepScores(std::vector<LabelScores> parts, std::span<const double> weights)
      : parts_(std::move(parts)), weights_(weights) {}

  int64_t num_labels() const { return parts_.front().values.size(1); }
  // The weighted sum [rows, labels], except for a constant in each row.
  at::Tensor unnormalized_sum() const;
  // The k best labels of the first row, then those of the second, and so on. Of equal ones it takes the lower.
  Choices best(int64_t k) const;
  // These labels of these rows, in row-major order. The arguments are those of chosen_scores.
  Choices choose(const at::Tensor& rows, const at::Tensor& labels) const;
  // All scores on the host, as float32 [rows, scorers, labels].
  Array table() const;

 private:
  std::vector<LabelScores> parts_;
  std::span<const double> weights_;
};

// The scorers of one search node, with their names and weights.
class ScorerSet {
 public:
  // All of them at work on one batch. The methods are those of Scoring.
  class Run {
   public:
    StepScores scores(const std::vector<int64_t>& hypotheses);
    void extend(const Extensions& next);
    void revisit(const std::vector<int64_t>& hypotheses);
    void append(const LabelSequences& labels);
    // Gives the labels back as hypotheses, with the weighted sum and every part of what they add.
    std::vector<Hypothesis> append_and_score(const LabelSequences& labels);
    // For a run that has just started: whole hypotheses, with the parts for their labels and for the label `end`.
    // sources[i] is the source of labels[i].
    NBestList score_with_end(LabelSequences labels, const std::vector<int64_t>& sources, int64_t end);

   private:
    friend class ScorerSet;

    std::vector<std::unique_ptr<Scoring>> scorings_;
    std::span<const double> weights_;
  };

  // Adds the search's own model, which is named after the option `from` and weighted by the option `weight`.
  void add_model(const Options& options, std::unique_ptr<Scorer> scorer);
  // Adds those of the option `scorers`. Their names must differ from `taken`.
  void add_scorers(const Options& options, NodeBuilder& build, const Alphabet& alphabet,
                   const std::vector<std::string>& taken = {});
  // The same for a search whose own model is no Scorer. Gives the names of the parts, with that model's first.
  std::vector<std::string> add_scorers_beside_model(const Options& options, NodeBuilder& build,
                                                    const Alphabet& alphabet);

  const std::vector<double>& weights() const { return weights_; }
  // The names of the parts that a result reports: none if there is only the search's own model.
  std::vector<std::string> parts() const { return has_scorers_ ? names_ : std::vector<std::string>{}; }
  // How many inputs the scorers have added to their node.
  size_t num_inputs() const;

  // `inputs` starts with those of the scorers.
  Run start(const Layout& sources, std::span<const Sequences> inputs, Context& context) const;

 private:
  std::vector<std::string> names_;
  std::vector<double> weights_;
  std::vector<std::unique_ptr<Scorer>> scorers_;
  bool has_scorers_ = false;
};

// The option `weight`, which is 1 by default.
double weight_option(const Options& options);
// A finite number.
double read_weight(const Setting& setting);

}  // namespace rtrain
