#include "search/scorer_set.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/List.h>
#include <ATen/ops/index.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cmath>

#include "config/registry.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

double weight_option(const Options& options) {
  const std::optional<Setting> weight = options.find("weight");
  return weight ? read_weight(*weight) : 1;
}

}  // namespace

void ScorerClass::add_builtin(Registry& registry) {
  registry.add<ScorerClass>("decoder", make_decoder_scorer);
  registry.add<ScorerClass>("ctc", make_ctc_scorer);
  registry.add<ScorerClass>("ngram", make_ngram_scorer);
  registry.add<ScorerClass>("prior", make_prior_scorer);
  registry.add<ScorerClass>("length", make_length_scorer);
}

double read_weight(const Setting& setting) {
  const auto weight = setting.as<double>();
  if (!std::isfinite(weight)) {
    throw setting.error("a weight must be finite, not {}", weight);
  }
  return weight;
}

double Choices::score(int64_t index) const {
  const double score = entry(index)[1];
  if (std::isnan(score)) {
    throw Error("a model of the search gave the score nan");
  }
  return score;
}

void Choices::add_scores(int64_t index, Hypothesis& hypothesis) const {
  hypothesis.score += score(index);
  for (size_t part = 0; part < hypothesis.parts.size(); ++part) {
    hypothesis.parts[part] += entry(index)[2 + part];
  }
}

const at::Tensor& ScorerSet::Run::scores() {
  parts_.clear();
  total_.reset();
  for (size_t i = 0; i < scorings_.size(); ++i) {
    const at::Tensor& part = parts_.emplace_back(scorings_[i]->scores().expand({rows_, -1}));
    const double weight = weights_[i];
    if (weight != 0) {
      total_ = total_.defined() ? total_.add(part, weight) : weight == 1 ? part : part * weight;
    }
  }
  if (!total_.defined()) {
    total_ = at::zeros_like(parts_.front());
  }
  return total_;
}

Choices ScorerSet::Run::read(const at::Tensor& rows, const at::Tensor& labels) const {
  const c10::List<std::optional<at::Tensor>> places({std::optional(rows), std::optional(labels)});
  std::vector<at::Tensor> columns = {labels.to(at::kDouble), at::index(total_, places).to(at::kDouble)};
  for (const at::Tensor& part : parts_) {
    columns.push_back(at::index(part, places).to(at::kDouble));
  }
  return Choices(to_array(at::stack(columns, -1)));
}

void ScorerSet::Run::extend(const Extensions& next) {
  for (const auto& scoring : scorings_) {
    scoring->extend(next);
  }
  rows_ = next.size();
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

size_t ScorerSet::inputs() const { return std::ranges::count_if(scorers_, &Scorer::has_input); }

ScorerSet::Run ScorerSet::start(const Layout& sources, std::span<const Sequences> inputs, Context& context) const {
  Run run;
  run.weights_ = weights_;
  run.rows_ = sources.size();
  size_t used = 0;
  for (const auto& scorer : scorers_) {
    const Sequences* input = scorer->has_input() ? &inputs[used++] : nullptr;
    run.scorings_.push_back(scorer->start({sources.size(), sources.device(), input}, context));
  }
  return run;
}

}  // namespace rtrain
