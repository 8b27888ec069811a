#include "search/scorer_set.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>

#include "config/registry.h"
#include "ops/top_k.h"
#include "ops/transfer.h"
#include "search/score_parts.h"

namespace rtrain {
namespace {

double checked_weighted_sum(std::span<const double> parts, std::span<const double> weights) {
  const double sum = weighted_sum(parts, weights);
  if (std::isnan(sum)) {
    throw Error("a model of the search gave the score nan");
  }
  return sum;
}

}  // namespace

void ScorerClass::add_builtin(Registry& registry) {
  registry.add<ScorerClass>("decoder", make_decoder_scorer);
  registry.add<ScorerClass>("ctc", make_ctc_scorer);
  registry.add<ScorerClass>("ngram", make_ngram_scorer);
  registry.add<ScorerClass>("prior", make_prior_scorer);
  registry.add<ScorerClass>("length", make_length_scorer);
}

double weight_option(const Options& options) {
  const std::optional<Setting> weight = options.find("weight");
  return weight ? read_weight(*weight) : 1;
}

double read_weight(const Setting& setting) {
  const auto weight = setting.as<double>();
  if (!std::isfinite(weight)) {
    throw setting.error("a weight must be finite, not {}", weight);
  }
  return weight;
}

Choices::Choices(std::vector<int32_t> labels, std::vector<double> parts, std::span<const double> weights)
    : labels_(std::move(labels)), scores_(labels_.size()), parts_(std::move(parts)), num_parts_(weights.size()) {
  for (int64_t choice = 0; choice < std::ssize(labels_); ++choice) {
    scores_[choice] = checked_weighted_sum(this->parts(choice), weights);
  }
}

at::Tensor StepScores::unnormalized_sum() const { return weighted_sum_of_values(parts_, weights_); }

Choices StepScores::best(int64_t k) const {
  if (parts_.size() > 1 || weights_[0] <= 0) {
    return choose({}, ops::best_labels(unnormalized_sum(), k));
  }
  // A single scorer ranks the labels as the sum does, and top_k then gives all that is needed of it.
  const LabelScores& ranking = parts_[0];
  const ops::TopK top = ops::top_k(ranking.values, k, ranking.are_logits);
  const int64_t rows = ranking.values.size(0);
  std::vector<int32_t> labels(top.best.size());
  std::ranges::transform(top.best, labels.begin(), &ops::ScoredLabel::label);
  std::vector<double> scores(labels.size());
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t choice = row * k; choice < (row + 1) * k; ++choice) {
      scores[choice] = top.best[choice].score - (ranking.are_logits ? top.log_sums[row] : 0);
    }
  }
  return {std::move(labels), std::move(scores), weights_};
}

Choices StepScores::choose(const at::Tensor& rows, const at::Tensor& labels) const {
  // One table, so that the host waits for the device only once.
  const Array table = to_array(chosen_scores(parts_, rows, labels));
  const int64_t columns = table.shape()[1];

  std::vector<int32_t> chosen;
  std::vector<double> parts;
  for (std::span<const double> rest = table.values<double>(); !rest.empty(); rest = rest.subspan(columns)) {
    chosen.push_back(int32_t(rest[0]));
    parts.insert(parts.end(), rest.begin() + 1, rest.begin() + columns);
  }
  return {std::move(chosen), std::move(parts), weights_};
}

Array StepScores::table() const {
  std::vector<at::Tensor> scores(parts_.size());
  std::ranges::transform(parts_, scores.begin(), [](const LabelScores& part) {
    return part.are_logits ? part.values.log_softmax(1, at::kFloat) : part.values.to(at::kFloat);
  });
  return to_array(at::stack(scores, 1));
}

StepScores ScorerSet::Run::scores(const std::vector<int64_t>& hypotheses) {
  std::vector<LabelScores> parts;
  parts.reserve(scorings_.size());
  for (const auto& scoring : scorings_) {
    parts.push_back(scoring->scores(hypotheses));
  }
  return {std::move(parts), weights_};
}

void ScorerSet::Run::extend(const Extensions& next) {
  for (const auto& scoring : scorings_) {
    scoring->extend(next);
  }
}

void ScorerSet::Run::revisit(const std::vector<int64_t>& hypotheses) {
  for (const auto& scoring : scorings_) {
    scoring->revisit(hypotheses);
  }
}

void ScorerSet::Run::append(const LabelSequences& labels) {
  for (const auto& scoring : scorings_) {
    scoring->append(labels);
  }
}

std::vector<Hypothesis> ScorerSet::Run::append_and_score(const LabelSequences& labels) {
  std::vector<Hypothesis> hypotheses(labels.size());
  for (const auto& scoring : scorings_) {
    const std::vector<double> scores = scoring->append_and_score(labels);
    for (size_t i = 0; i < labels.size(); ++i) {
      hypotheses[i].parts.push_back(scores[i]);
    }
  }
  for (size_t i = 0; i < labels.size(); ++i) {
    hypotheses[i].labels = labels[i];
    hypotheses[i].score = checked_weighted_sum(hypotheses[i].parts, weights_);
  }
  return hypotheses;
}

NBestList ScorerSet::Run::score_with_end(LabelSequences labels, const std::vector<int64_t>& sources, int64_t end) {
  extend({sources, std::vector<int64_t>(sources.size(), Extensions::kNoLabel)});
  for (std::vector<int32_t>& own : labels) {
    own.push_back(int32_t(end));
  }
  NBestList hypotheses = append_and_score(labels);
  for (Hypothesis& hypothesis : hypotheses) {
    hypothesis.labels.pop_back();
  }
  return hypotheses;
}

void ScorerSet::add_model(const Options& options, std::unique_ptr<Scorer> scorer) {
  names_.push_back(options.get<std::string>("from"));
  weights_.push_back(weight_option(options));
  scorers_.push_back(std::move(scorer));
}

void ScorerSet::add_scorers(const Options& options, NodeBuilder& build, const Alphabet& alphabet,
                            const std::vector<std::string>& taken) {
  const Options scorers = options.child_or_empty("scorers");
  for (const std::string& name : scorers.keys()) {
    if (std::ranges::count(names_, name) + std::ranges::count(taken, name) > 0) {
      throw scorers.error(name, "'{}' already names another part of the score; choose another name", name);
    }
    const Options own = scorers.child(name);
    scorers_.push_back(build.registry().find<ScorerClass>(own)(own, build, alphabet));
    names_.push_back(name);
    weights_.push_back(weight_option(own));
    has_scorers_ = true;
  }
}

std::vector<std::string> ScorerSet::add_scorers_beside_model(const Options& options, NodeBuilder& build,
                                                             const Alphabet& alphabet) {
  std::vector<std::string> names{options.get<std::string>("from")};
  add_scorers(options, build, alphabet, names);
  names.insert(names.end(), names_.begin(), names_.end());
  return has_scorers_ ? names : parts();
}

size_t ScorerSet::num_inputs() const { return std::ranges::count_if(scorers_, &Scorer::has_input); }

ScorerSet::Run ScorerSet::start(const Layout& sources, std::span<const Sequences> inputs, Context& context) const {
  Run run;
  run.weights_ = weights_;
  size_t used = 0;
  for (const auto& scorer : scorers_) {
    const Sequences* input = scorer->has_input() ? &inputs[used++] : nullptr;
    run.scorings_.push_back(scorer->start({sources.size(), sources.device(), input}, context));
  }
  return run;
}

}  // namespace rtrain
