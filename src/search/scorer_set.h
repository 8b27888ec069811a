#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "search/hypotheses.h"
#include "search/scorer.h"

namespace rtrain {

// Some labels for some hypotheses, and their scores, on the host.
class Choices {
 public:
  explicit Choices(Array table) : table_(std::move(table)), width_(table_.shape().back()) {}

  int64_t label(int64_t index) const { return int64_t(entry(index)[0]); }
  // The weighted sum. NaN is an Error.
  double score(int64_t index) const;
  // Adds to the hypothesis's score and to as many parts as it has, but not to its labels.
  void add_scores(int64_t index, Hypothesis& hypothesis) const;

 private:
  std::span<const double> entry(int64_t index) const { return table_.values<double>().subspan(index * width_, width_); }

  Array table_;
  int64_t width_;
};

// The scorers of one search node, with their names and weights.
class ScorerSet {
 public:
  // All of them at work on one batch; calls of `scores` and `extend` alternate.
  class Run {
   public:
    // The weighted sum, [hypotheses, Alphabet::size].
    const at::Tensor& scores();
    // Reads those scores back at the int64 indices, which broadcast, in row-major order.
    Choices read(const at::Tensor& rows, const at::Tensor& labels) const;
    void extend(const Extensions& next);

   private:
    friend class ScorerSet;

    std::vector<std::unique_ptr<Scoring>> scorings_;
    std::vector<double> weights_;
    int64_t rows_ = 0;
    std::vector<at::Tensor> parts_;
    at::Tensor total_;
  };

  // Adds the search's own model, which is named after the option `from` and weighted by the option `weight`.
  void add_model(const Options& options, std::unique_ptr<Scorer> scorer);
  // Adds those of the option `scorers`. Their names must differ from `taken`.
  void add_scorers(const Options& options, NodeBuilder& build, const Alphabet& alphabet,
                   const std::vector<std::string>& taken = {});

  const std::vector<double>& weights() const { return weights_; }
  // The names, or none if there is only the search's own model.
  std::vector<std::string> parts() const { return has_scorers_ ? names_ : std::vector<std::string>{}; }
  // How many inputs the scorers have added to their node.
  size_t inputs() const;

  Run start(const Layout& sources, std::span<const Sequences> inputs, Context& context) const;

 private:
  std::vector<std::string> names_;
  std::vector<double> weights_;
  std::vector<std::unique_ptr<Scorer>> scorers_;
  bool has_scorers_ = false;
};

// A finite number.
double read_weight(const Setting& setting);

}  // namespace rtrain
