#pragma once

#include <ATen/core/Tensor.h>

#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "graph/node.h"

// A scorer says how well each label would go on from each hypothesis. Every search is a weighted sum of scorers.
namespace rtrain {

// The score of a label that cannot follow.
constexpr double kImpossible = -std::numeric_limits<double>::infinity();

using LabelSequences = std::vector<std::vector<int32_t>>;

// The labels that a search chooses from.
struct Alphabet {
  int64_t size = 0;
  // The label that ends a hypothesis. All models give the other labels the same numbers, but each has its own end.
  std::optional<int64_t> end{};
  // The defaults for a decoder whose options do not name them.
  std::optional<int64_t> bos_label{};
  std::optional<int64_t> eos_label{};
  // The data key that `vocab_of` names.
  std::optional<Spec> vocabulary{};

  // The number of labels, not counting an end that comes last.
  int64_t labels() const { return end == size - 1 ? size - 1 : size; }
};

// The hypotheses of the next step: number i is the present hypothesis parents[i], followed by labels[i]. Those of one
// source stay together, sources in order.
struct Extensions {
  // In place of a label: the hypothesis stays as it is.
  static constexpr int64_t kNoLabel = -1;

  std::vector<int64_t> parents;
  std::vector<int64_t> labels;

  int64_t size() const { return std::ssize(parents); }
  // Gives the number of the new hypothesis.
  int64_t add(int64_t parent, int64_t label) {
    parents.push_back(parent);
    labels.push_back(label);
    return size() - 1;
  }
  void clear() {
    parents.clear();
    labels.clear();
  }
};

// What each label would add to the scores of some hypotheses.
struct LabelScores {
  // Floats [hypotheses, Alphabet::size].
  at::Tensor values;
  // If so, the scores are the log-softmax of `values`. A search reads only a few of them, so that is never written out.
  bool are_logits = false;

  // The scores at these int64 indices, which broadcast, as float64.
  at::Tensor at_indices(const at::Tensor& rows, const at::Tensor& labels) const;
};

// One scorer at work on one batch. It starts with an empty hypothesis for each source.
class Scoring {
 public:
  virtual ~Scoring() = default;

  // For the hypotheses with these numbers, which rise. No work is done for the others.
  virtual LabelScores scores(const std::vector<int64_t>& hypotheses) = 0;
  // A hypothesis that was just scored gets a label or is left out; any other gets kNoLabel or is left out.
  virtual void extend(const Extensions& next) = 0;
  // A search that goes frame by frame also lets a scored hypothesis stay, and gives it a label later. Before that
  // `extend` it names all such hypotheses here, in rising order.
  virtual void revisit(const std::vector<int64_t>& /*hypotheses*/) {}

  // Appends labels[i], of any length, to hypothesis i, and gives what that adds to each one's score. The default goes
  // label by label.
  virtual std::vector<double> append_and_score(const LabelSequences& labels);
  // The same for a caller that does not need the scores.
  virtual void append(const LabelSequences& labels) { append_and_score(labels); }
};

class Scorer {
 public:
  // The sequences of the batch that a search runs on.
  struct Sources {
    int64_t count;
    at::Device device;
    // The input that this scorer added to its node, or null.
    const Sequences* input;
  };

  virtual ~Scorer() = default;
  virtual bool has_input() const { return false; }
  virtual std::unique_ptr<Scoring> start(const Sources& sources, Context& context) const = 0;
};

struct ScorerClass {
  static constexpr std::string_view kName = "scorer";
  using Maker = std::function<std::unique_ptr<Scorer>(const Options&, NodeBuilder&, const Alphabet&)>;
  static void add_builtin(Registry& registry);
};

std::unique_ptr<Scorer> make_decoder_scorer(const Options& options, NodeBuilder& build, const Alphabet& alphabet);
std::unique_ptr<Scorer> make_ctc_scorer(const Options& options, NodeBuilder& build, const Alphabet& alphabet);
std::unique_ptr<Scorer> make_ngram_scorer(const Options& options, NodeBuilder& build, const Alphabet& alphabet);
std::unique_ptr<Scorer> make_prior_scorer(const Options& options, NodeBuilder& build, const Alphabet& alphabet);
std::unique_ptr<Scorer> make_length_scorer(const Options& options, NodeBuilder& build, const Alphabet& alphabet);

}  // namespace rtrain
