#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <vector>

#include "graph/node.h"

// A scorer says how well each label would go on from each hypothesis. Every search is a weighted sum of scorers.
namespace rtrain {

// The labels that a search chooses from.
struct Alphabet {
  int64_t size = 0;
  // The choice that ends a hypothesis. Scorers share the numbers of all other labels, but each has its own for this.
  std::optional<int64_t> end{};
  // For a decoder that does not name its own.
  std::optional<int64_t> bos_label{};
  std::optional<int64_t> eos_label{};
  // The data key that `vocab_of` names.
  std::optional<Spec> vocabulary{};

  // The number of labels, not counting an end that comes last.
  int64_t labels() const { return end == size - 1 ? size - 1 : size; }
};

// The next hypotheses: number i is the present number rows[i] followed by labels[i]. Sources stay in order.
struct Extensions {
  std::vector<int64_t> rows;
  std::vector<int64_t> labels;

  int64_t size() const { return std::ssize(rows); }
  // Gives the new hypothesis's row.
  int64_t add(int64_t row, int64_t label) {
    rows.push_back(row);
    labels.push_back(label);
    return size() - 1;
  }
};

// One scorer at work on one batch. It starts with an empty hypothesis for each source; calls alternate.
class Scoring {
 public:
  virtual ~Scoring() = default;
  // What each label adds to each hypothesis's score: float32 [hypotheses or 1, Alphabet::size].
  virtual at::Tensor scores() = 0;
  virtual void extend(const Extensions& next) = 0;
};

class Scorer {
 public:
  struct Batch {
    int64_t sources;
    at::Device device;
    // The input that this scorer added to its node, or null.
    const Sequences* input;
  };

  virtual ~Scorer() = default;
  virtual bool has_input() const { return false; }
  virtual std::unique_ptr<Scoring> start(const Batch& batch, Context& context) const = 0;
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
