#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>

#include <algorithm>
#include <cmath>

#include "graph/decoder.h"
#include "ops/transfer.h"
#include "search/label_rules.h"
#include "search/labels.h"
#include "search/scorer.h"

namespace rtrain {
namespace {

// A decoder, and how its labels relate to those of a search.
struct DecoderModel {
  std::shared_ptr<const Decoder> decoder;
  // Without one, the first label of a hypothesis is scored as uniform.
  std::optional<int64_t> bos_label;
  // The decoder's number for each label of the search, and whether the two sets of numbers differ at all.
  std::vector<int64_t> labels;
  bool renumbers = false;
  LabelRules rules;
};

// The decoder reads a hypothesis's labels only when scores are wanted for it. So a prompt is read in one pass, in the
// same call as the single labels of other hypotheses, and a source that waits for its turn costs nothing.
class DecoderScoring final : public Scoring {
 public:
  DecoderScoring(const DecoderModel& model, const Scorer::Sources& sources, Context& context)
      : model_(model),
        context_(context),
        device_(sources.device),
        state_(model.decoder->start(sources.count, sources.input, context)),
        columns_(model.renumbers ? to_device(model.labels, device_) : at::Tensor()),
        rules_(model.rules.on(device_)),
        is_at_start_(sources.count, true) {
    if (model.bos_label) {
      label_pool_.push_back(*model.bos_label);
    }
    unread_.assign(sources.count, {0, std::ssize(label_pool_)});
  }

  LabelScores scores(const std::vector<int64_t>& hypotheses) override {
    Lengths counts(unread_.size());
    // The hypotheses that are not empty: their places in the result, and the rows of their last hidden states.
    std::vector<int64_t> places;
    std::vector<int64_t> last_rows;
    std::vector<int64_t> rows_at_start;
    places.reserve(hypotheses.size());
    last_rows.reserve(hypotheses.size());
    int64_t rows = 0;
    for (int64_t place = 0; place < std::ssize(hypotheses); ++place) {
      const int64_t count = counts[hypotheses[place]] = unread_[hypotheses[place]].size();
      rows += count;
      if (count > 0) {
        if (is_at_start_[hypotheses[place]]) {
          rows_at_start.push_back(std::ssize(places));
        }
        places.push_back(place);
        last_rows.push_back(rows - 1);
      }
    }
    if (places.empty()) {
      return {uniform_scores(std::ssize(hypotheses))};
    }

    const at::Tensor logits = model_.decoder->logits(hidden_states(std::move(counts), std::move(last_rows)), context_);
    rules_.apply(logits, std::move(rows_at_start));
    if (places.size() == hypotheses.size() && !model_.renumbers) {
      return {.values = logits, .are_logits = true};
    }
    at::Tensor log_probs = logits.log_softmax(1, at::kFloat);
    if (model_.renumbers) {
      log_probs = log_probs.index_select(1, columns_);
    }
    if (places.size() == hypotheses.size()) {
      return {log_probs};
    }
    return {uniform_scores(std::ssize(hypotheses)).index_copy_(0, to_device(std::move(places), device_), log_probs)};
  }

  void extend(const Extensions& next) override {
    state_->select(next.parents);
    std::vector<LabelRange> unread(next.size());
    std::vector<bool> is_at_start(next.size());
    for (int64_t i = 0; i < next.size(); ++i) {
      if (next.labels[i] == Extensions::kNoLabel) {
        is_at_start[i] = is_at_start_[next.parents[i]];
        unread[i] = unread_[next.parents[i]];
      } else {
        label_pool_.push_back(model_.labels.at(next.labels[i]));
        unread[i] = {std::ssize(label_pool_) - 1, std::ssize(label_pool_)};
      }
    }
    unread_ = std::move(unread);
    is_at_start_ = std::move(is_at_start);
  }

  void append(const LabelSequences& labels) override {
    for (size_t i = 0; i < labels.size(); ++i) {
      const int64_t begin = std::ssize(label_pool_);
      for (int64_t index = unread_[i].begin; index < unread_[i].end; ++index) {
        label_pool_.push_back(label_pool_[index]);
      }
      for (const int32_t label : labels[i]) {
        label_pool_.push_back(model_.labels.at(label));
      }
      unread_[i] = {begin, std::ssize(label_pool_)};
    }
  }

  std::vector<double> append_and_score(const LabelSequences& labels) override {
    append(labels);
    std::vector<double> sums(labels.size());
    Lengths counts(labels.size());
    // For each new label that the decoder predicts: its hypothesis, itself, and the row of the hidden state before it.
    std::vector<size_t> owners;
    std::vector<int64_t> targets;
    std::vector<int64_t> rows;
    int64_t first_row = 0;
    for (size_t i = 0; i < labels.size(); ++i) {
      const LabelRange unread = unread_[i];
      for (int64_t position = unread.size() - std::ssize(labels[i]); position < unread.size(); ++position) {
        if (position == 0) {
          sums[i] = uniform_score();
          continue;
        }
        owners.push_back(i);
        targets.push_back(label_pool_[unread.begin + position]);
        rows.push_back(first_row + position - 1);
      }
      // The last label stays unread until the scores after it are wanted.
      counts[i] = labels[i].empty() ? 0 : unread.size() - 1;
      first_row += counts[i];
    }
    if (!targets.empty()) {
      const Array scores = to_array(
          target_scores(hidden_states(std::move(counts), std::move(rows)), to_device(std::move(targets), device_)));
      for (size_t i = 0; i < owners.size(); ++i) {
        sums[owners[i]] += scores.values<double>()[i];
      }
    }
    return sums;
  }

 private:
  // Some labels of `label_pool_`.
  struct LabelRange {
    int64_t begin = 0;
    int64_t end = 0;

    int64_t size() const { return end - begin; }
  };

  // Lets the decoder read the next counts[i] unread labels of hypothesis i. Of the hidden states after all of these,
  // gives those in `rows`, which rise.
  at::Tensor hidden_states(Lengths counts, std::vector<int64_t> rows) {
    std::vector<int64_t> labels;
    labels.reserve(counts.size());
    for (size_t i = 0; i < counts.size(); ++i) {
      for (int64_t taken = 0; taken < counts[i]; ++taken) {
        labels.push_back(label_pool_[unread_[i].begin++]);
      }
    }
    const bool wants_all = rows.size() == labels.size();
    const Sequences input{to_device(std::move(labels), device_), Layout::make(std::move(counts), device_)};
    const at::Tensor hidden = model_.decoder->advance(input, *state_, context_);
    return wants_all ? hidden : hidden.index_select(0, to_device(std::move(rows), device_));
  }

  // The log-probability of one label after each hidden state. The logits are computed in pieces, to bound their memory.
  at::Tensor target_scores(const at::Tensor& hidden, const at::Tensor& targets) const {
    constexpr int64_t kLogitsPerPiece = 1 << 22;
    constexpr int64_t kLeastRowsPerPiece = 32;
    const int64_t piece_rows = std::max(kLogitsPerPiece / model_.decoder->num_labels(), kLeastRowsPerPiece);
    std::vector<at::Tensor> scores;
    for (int64_t first = 0; first < hidden.size(0); first += piece_rows) {
      const int64_t rows = std::min(piece_rows, hidden.size(0) - first);
      const LabelScores piece{model_.decoder->logits(hidden.narrow(0, first, rows), context_), true};
      rules_.apply(piece.values, {});
      scores.push_back(piece.at_indices(at::arange(rows, targets.options()), targets.narrow(0, first, rows)));
    }
    return at::cat(scores);
  }

  double uniform_score() const { return -std::log(double(model_.labels.size())); }

  at::Tensor uniform_scores(int64_t rows) const {
    return at::full({rows, std::ssize(model_.labels)}, uniform_score(), at::TensorOptions(device_).dtype(at::kFloat));
  }

  const DecoderModel& model_;
  Context& context_;
  at::Device device_;
  std::unique_ptr<DecoderState> state_;
  // model_.labels on the device, if the model renumbers.
  at::Tensor columns_;
  LabelRules rules_;
  // For each hypothesis, whether the search has yet to add a label to its prompt.
  std::vector<bool> is_at_start_;
  // Labels in the decoder's numbers. It only grows, so hypotheses can share its ranges.
  std::vector<int64_t> label_pool_;
  // For each hypothesis, the labels that the decoder has not read yet.
  std::vector<LabelRange> unread_;
};

// The log-probabilities of a neural model of the next label: a language model, or a decoder with an encoder.
class DecoderScorer final : public Scorer {
 public:
  DecoderScorer(const Options& options, NodeBuilder& build, const Alphabet& alphabet) {
    model_.decoder = build.decoder(options.at("from"));
    const std::optional<Spec> memory = build.memory_of(options.at("from"));
    if (memory && memory->nesting != 0) {
      throw options.error("from", "its encoder runs on chunks or hypotheses; a search needs whole sequences");
    }
    has_memory_ = memory.has_value();

    const int64_t size = model_.decoder->num_labels();
    // A model of windows of running text has no start label, which the config must say with null.
    model_.bos_label = label_unless_null(options, "bos_label", size, alphabet.bos_label);
    std::optional<int64_t> eos;
    if (alphabet.end) {
      eos = required_label(options, "eos_label", size, alphabet.eos_label);
    }
    model_.labels = model_labels(options, alphabet, size, eos);
    model_.rules = LabelRules(options, size, eos);
    model_.renumbers = size != alphabet.size || eos != alphabet.end;
  }

  bool has_input() const override { return has_memory_; }
  std::unique_ptr<Scoring> start(const Sources& sources, Context& context) const override {
    return std::make_unique<DecoderScoring>(model_, sources, context);
  }

 private:
  DecoderModel model_;
  bool has_memory_ = false;
};

}  // namespace

std::unique_ptr<Scorer> make_decoder_scorer(const Options& options, NodeBuilder& build, const Alphabet& alphabet) {
  return std::make_unique<DecoderScorer>(options, build, alphabet);
}

}  // namespace rtrain
