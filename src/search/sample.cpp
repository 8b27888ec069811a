#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>

#include <limits>

#include "ops/transfer.h"
#include "search/labels.h"
#include "search/nodes.h"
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
  }

  // A label for each row of `scores`, by a number in [0, 1) for each.
  at::Tensor draw(const at::Tensor& scores, const at::Tensor& uniform) const {
    at::Tensor probs = (scores.to(at::kDouble) / temperature_).softmax(1);
    if (top_k_ >= probs.size(1) && top_p_ == 1) {
      return invert(probs, uniform).squeeze(1);
    }
    const auto [sorted, labels] = probs.sort(/*stable=*/std::optional(true), 1, /*descending=*/true);
    probs = sorted.slice(1, 0, top_k_);
    // The fewest labels that have top_p of what top_k left, and always the best one.
    const at::Tensor before = probs.cumsum(1) - probs;
    const at::Tensor beyond = (before >= probs.sum(1, true) * top_p_).logical_and(before > 0);
    return labels.gather(1, invert(probs.masked_fill(beyond, 0), uniform)).squeeze(1);
  }

 private:
  static at::Tensor invert(const at::Tensor& weights, const at::Tensor& uniform) {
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
        count_(options.at_least("num_samples", 1, 1)),
        max_labels_(options.at_least("max_seq_len", 0, 100)),
        has_prompt_(options.find("prompt").has_value()) {
    scorers_.add_model(options, make_decoder_scorer(options, build, alphabet_));
    scorers_.add_scorers(options, build, alphabet_);
    if (has_prompt_) {
      const Spec prompt = build.label_input("prompt");
      if (prompt.nesting != 0 || prompt.classes > alphabet_.size) {
        throw options.error("prompt", "expected whole sequences of the model's {} labels, found {}", alphabet_.size,
                            prompt.describe());
      }
    } else if (scorers_.inputs() == 0) {
      // Some input has to tell how many sequences the batch has.
      if (!alphabet_.vocabulary) {
        throw options.error("prompt", "name a data key under prompt or vocab_of, to draw for each of its sequences");
      }
      build.input("vocab_of");
    }
    declare_search_outputs(build, alphabet_.size, scorers_.parts());
  }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    const at::NoGradGuard no_gradients;
    const LayoutPtr& sources = inputs.back().layout;
    const std::vector<Labels> prompts =
        has_prompt_ ? read_prompts(inputs.back()) : std::vector<Labels>(sources->size());
    const size_t parts = scorers_.parts().size();
    std::vector<NBestList> lists(sources->size(), NBestList(count_, {0, {}, std::vector<double>(parts)}));

    std::vector<Draw> draws;
    for (int64_t source = 0; source < sources->size(); ++source) {
      for (Hypothesis& hypothesis : lists[source]) {
        const Draw draw{&hypothesis, &prompts[source], Rng(context.rng.next()), source};
        if (has_room(draw)) {
          draws.push_back(draw);
        }
      }
    }
    ScorerSet::Run run = scorers_.start(*sources, inputs, context);
    while (!draws.empty()) {
      draws = advance(draws, choose(draws, run), run);
    }

    for (NBestList& list : lists) {
      sort_by_score(list);
    }
    return search_outputs(lists, parts, sources);
  }

 private:
  using Labels = std::vector<int32_t>;

  // A sample that goes on.
  struct Draw {
    Hypothesis* hypothesis;
    const Labels* prompt;
    Rng rng;
    int64_t row;

    bool in_prompt() const { return hypothesis->labels.size() < prompt->size(); }
  };

  // Without the start and end labels that a dataset puts around a text.
  std::vector<Labels> read_prompts(const Sequences& input) const {
    std::vector<Labels> prompts = read_labels(input);
    for (Labels& prompt : prompts) {
      if (!prompt.empty() && prompt.back() == alphabet_.end) {
        prompt.pop_back();
      }
      if (!prompt.empty() && prompt.front() == alphabet_.bos_label) {
        prompt.erase(prompt.begin());
      }
    }
    return prompts;
  }

  bool has_room(const Draw& draw) const {
    return std::ssize(draw.hypothesis->labels) - std::ssize(*draw.prompt) < max_labels_;
  }

  Choices choose(std::vector<Draw>& draws, ScorerSet::Run& run) const {
    std::vector<int64_t> rows;
    std::vector<int64_t> prompted;
    std::vector<double> uniform;
    for (Draw& draw : draws) {
      rows.push_back(draw.row);
      prompted.push_back(draw.in_prompt() ? (*draw.prompt)[draw.hypothesis->labels.size()] : -1);
      uniform.push_back(draw.rng.uniform());
    }
    const at::Tensor& scores = run.scores();
    const at::Tensor places = to_device(std::move(rows), scores.device());
    const at::Tensor given = to_device(std::move(prompted), scores.device());
    const at::Tensor drawn =
        sampler_.draw(scores.index_select(0, places), to_tensor(Array::of(std::move(uniform)), scores.device()));
    return run.read(places, given.where(given >= 0, drawn));
  }

  // Gives the draws that go on.
  std::vector<Draw> advance(const std::vector<Draw>& draws, const Choices& choices, ScorerSet::Run& run) const {
    std::vector<Draw> remaining;
    Extensions next;
    for (int64_t i = 0; i < std::ssize(draws); ++i) {
      Draw draw = draws[i];
      const int64_t label = choices.label(i);
      choices.add_scores(i, *draw.hypothesis);
      if (label == alphabet_.end && !draw.in_prompt()) {
        continue;
      }
      draw.hypothesis->labels.push_back(int32_t(label));
      if (has_room(draw)) {
        draw.row = next.add(draw.row, label);
        remaining.push_back(draw);
      }
    }
    if (!remaining.empty()) {
      run.extend(next);
    }
    return remaining;
  }

  Alphabet alphabet_;
  Sampler sampler_;
  int64_t count_;
  int64_t max_labels_;
  bool has_prompt_;
  ScorerSet scorers_;
};

}  // namespace

void register_sampling_classes(Registry& registry) { registry.add<NodeClass>("sample", maker_of<Sample>()); }

}  // namespace rtrain
