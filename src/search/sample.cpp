#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>

#include <limits>
#include <numeric>

#include "base/notice.h"
#include "ops/transfer.h"
#include "search/labels.h"
#include "search/nodes.h"
#include "search/prompt.h"
#include "search/scorer_set.h"

namespace rtrain {
namespace {

// How scores become a distribution to draw from.
class Sampler {
 public:
  explicit Sampler(const Options& options)
      : temperature_(options.get("temperature", 1.0)),
        top_k_(options.at_least("top_k", 1, std::numeric_limits<int32_t>::max())),
        top_p_(options.between("top_p", 0, 1, 1.0)) {
    if (!(temperature_ > 0)) {
      throw options.error("temperature", "{} is not above 0; `top_k: 1` always takes the best label", temperature_);
    }
    for (const char* key : {"temperature", "top_p"}) {
      if (top_k_ == 1 && options.find(key)) {
        warn_once("no_effect", "{}: has no effect, because `top_k: 1` always takes the best label", options.where(key));
      }
    }
  }

  // Draws a label for each row of `scores`. `uniform` has a random number in [0, 1) for each row.
  at::Tensor draw(const at::Tensor& scores, const at::Tensor& uniform) const {
    at::Tensor probs = (scores.to(at::kDouble) / temperature_).softmax(1);
    if (top_k_ >= probs.size(1) && top_p_ == 1) {
      return inverse_cdf(probs, uniform).squeeze(1);
    }
    const auto [sorted, labels] = probs.sort(/*stable=*/std::optional(true), 1, /*descending=*/true);
    probs = sorted.slice(1, 0, top_k_);
    // The fewest labels that have top_p of what top_k left, and always the best one.
    const at::Tensor before = probs.cumsum(1) - probs;
    const at::Tensor beyond = (before >= probs.sum(1, true) * top_p_).logical_and(before > 0);
    return labels.gather(1, inverse_cdf(probs.masked_fill(beyond, 0), uniform)).squeeze(1);
  }

 private:
  // In each row, the first column at which the running sum of the weights exceeds the share `uniform` of their total.
  static at::Tensor inverse_cdf(const at::Tensor& weights, const at::Tensor& uniform) {
    const at::Tensor sums = weights.cumsum(1);
    return (sums <= sums.slice(1, -1) * uniform.unsqueeze(1)).sum(1, true).clamp_max(weights.size(1) - 1);
  }

  double temperature_;
  int64_t top_k_;
  double top_p_;
};

// Draws label sequences from a language model or a decoder.
class Sample final : public Node {
 public:
  Sample(const Options& options, NodeBuilder& build)
      : alphabet_(read_decoder_alphabet(options, build)),
        sampler_(options),
        num_samples_(options.at_least("num_samples", 1, 1)),
        max_new_labels_(options.at_least("max_seq_len", 0, kDefaultMaxNewLabels)) {
    scorers_.add_model(options, make_decoder_scorer(options, build, alphabet_));
    scorers_.add_scorers(options, build, alphabet_);
    prompt_ = Prompt(options, build, alphabet_);
    if (!prompt_.has_input() && scorers_.num_inputs() == 0) {
      // Some input has to tell how many sequences the batch has.
      if (!alphabet_.vocabulary) {
        throw options.error("prompt", "name a data key under prompt or vocab_of, to draw for each of its sequences");
      }
      build.input("vocab_of");
    }
    search_.parts = scorers_.parts();
    if (alphabet_.end) {
      note_length_limit(search_, options);
    }
    declare_search_outputs(build, alphabet_.size, search_);
  }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    const at::NoGradGuard no_gradients;
    const LayoutPtr& sources = inputs.back().layout;
    ScorerSet::Run run = scorers_.start(*sources, inputs, context);
    std::vector<NBestList> lists;
    for (Hypothesis& prompt : run.append_and_score(prompt_.read(inputs))) {
      prompt.parts.resize(search_.parts.size());
      lists.emplace_back(num_samples_, prompt);
    }

    std::vector<Draw> draws = start_draws(lists, context);
    int64_t num_hypotheses = sources->size();
    for (int64_t step = 1; step <= max_new_labels_ && !draws.empty(); ++step) {
      const Extensions next = append_choices(draws, choose(draws, num_hypotheses, run));
      num_hypotheses = next.size();
      if (step < max_new_labels_ && !draws.empty()) {
        run.extend(next);
      }
    }

    for (const Draw& draw : draws) {
      draw.sample->cut = true;
    }
    for (NBestList& list : lists) {
      sort_by_score(list);
    }
    return search_outputs(lists, search_, sources);
  }

 private:
  // A sample that has not ended.
  struct Draw {
    Hypothesis* sample;
    Rng rng;
    // Its number among the scorers' hypotheses. Until the first label is drawn, the samples of a source share one.
    int64_t hypothesis;
  };

  static std::vector<Draw> start_draws(std::vector<NBestList>& lists, Context& context) {
    std::vector<Draw> draws;
    for (int64_t source = 0; source < std::ssize(lists); ++source) {
      for (Hypothesis& sample : lists[source]) {
        // The label at position n takes the stream's n-th number, however many labels the prompt gave.
        Rng rng(context.rng.next());
        for (size_t position = 0; position < sample.labels.size(); ++position) {
          rng.next();
        }
        draws.push_back({&sample, rng, source});
      }
    }
    return draws;
  }

  // One label for each draw.
  Choices choose(std::vector<Draw>& draws, int64_t num_hypotheses, ScorerSet::Run& run) const {
    std::vector<int64_t> hypotheses;
    std::vector<double> uniform;
    for (Draw& draw : draws) {
      hypotheses.push_back(draw.hypothesis);
      uniform.push_back(draw.rng.uniform());
    }
    std::vector<int64_t> all(num_hypotheses);
    std::iota(all.begin(), all.end(), 0);
    const StepScores scores = run.scores(all);
    const at::Tensor sum = scores.unnormalized_sum();
    const at::Tensor rows = to_device(std::move(hypotheses), sum.device());
    const at::Tensor numbers = to_tensor(Array::of(std::move(uniform)), sum.device());
    return scores.choose(rows, sampler_.draw(sum.index_select(0, rows), numbers));
  }

  // Adds each draw's label to its sample, and removes the draws that end. Gives the others as extensions.
  Extensions append_choices(std::vector<Draw>& draws, const Choices& choices) const {
    std::vector<Draw> remaining;
    Extensions next;
    for (int64_t i = 0; i < std::ssize(draws); ++i) {
      Hypothesis& sample = *draws[i].sample;
      sample.score += choices.score(i);
      for (size_t part = 0; part < sample.parts.size(); ++part) {
        sample.parts[part] += choices.parts(i)[part];
      }
      if (choices.label(i) != alphabet_.end) {
        sample.labels.push_back(choices.label(i));
        remaining.push_back({&sample, draws[i].rng, next.add(draws[i].hypothesis, choices.label(i))});
      }
    }
    draws = std::move(remaining);
    return next;
  }

  Alphabet alphabet_;
  Sampler sampler_;
  int64_t num_samples_;
  int64_t max_new_labels_;
  ScorerSet scorers_;
  Prompt prompt_;
  Spec::Search search_;
};

}  // namespace

void register_sampling_classes(Registry& registry) { registry.add<NodeClass>("sample", maker_of<Sample>()); }

}  // namespace rtrain
