#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <numeric>

#include "graph/logits.h"
#include "ops/ctc.h"
#include "ops/linear.h"
#include "ops/transfer.h"
#include "search/labels.h"
#include "search/nodes.h"

// The nodes that turn n-best lists into sequences, and those that score such sequences.
namespace rtrain {
namespace {

// Makes each entry of an n-best list a sequence of its own.
class Hypotheses final : public Node {
 public:
  Hypotheses(const Options& options, NodeBuilder& build) {
    Spec labels = build.search_input(options.at("from"));
    if (labels.search) {
      labels.search.reset();
      build.output(labels);
      return;
    }
    if (!labels.has_time) {
      throw options.error("from", "expected a search, or the joined texts of a list; found {}", labels.describe());
    }
    const Spec lengths = build.input("lengths");
    if (lengths.kind != Spec::Kind::integer || !lengths.has_time || !lengths.frame_shape.empty() ||
        lengths.nesting != labels.nesting) {
      throw options.error("lengths", "expected an integer for each hypothesis, found {}", lengths.describe());
    }
    ++labels.nesting;
    build.output(labels);
  }

  Outputs forward(const Inputs& inputs, Context&) const override {
    if (inputs.size() == 1) {
      return inputs;
    }
    const Sequences& joined = inputs[0];
    Lengths lengths;
    std::vector<int64_t> owners;
    int64_t source = 0;
    for (const std::vector<int32_t>& own : read_labels(inputs[1])) {
      if (std::ranges::any_of(own, [](int32_t length) { return length < 0; })) {
        throw Error("`lengths` holds a negative length");
      }
      const int64_t total = std::accumulate(own.begin(), own.end(), int64_t{0});
      if (total != joined.layout->lengths()[source]) {
        throw Error("`lengths` adds up to {}, but `from` has {} labels", total, joined.layout->lengths()[source]);
      }
      lengths.insert(lengths.end(), own.begin(), own.end());
      owners.resize(lengths.size(), source++);
    }
    return {{joined.values, Layout::make(lengths, joined.layout->device(), {joined.layout, std::move(owners)})}};
  }
};

// The sum of the log-probabilities of `target`.
class SequenceScore final : public Node, public LogitsConsumer<Outputs> {
 public:
  SequenceScore(const Options& options, NodeBuilder& build) {
    const Spec logits = build.dense_sequence_input("from");
    const Spec target = build.label_input("target");
    if (!target.has_time || target.nesting != logits.nesting || target.classes > logits.dim()) {
      throw options.error("target", "expected a label for each frame of `from` ({}), found {}", logits.describe(),
                          target.describe());
    }
    build.output({.has_time = false, .nesting = logits.nesting});
  }

  Outputs forward(const Inputs& inputs, Context&) const override {
    return score(inputs, [](const at::Tensor& logits) { return logits; });
  }

  Outputs forward_from_hidden(const Inputs& inputs, const OutputLayer& layer, Context& context) const override {
    const ops::Projection output = layer.projection(context);
    return score(inputs,
                 [&](const at::Tensor& hidden) { return ops::linear(hidden.to(context.compute_type), output); });
  }

 private:
  // The logits are computed for this many frames at a time, to bound their memory.
  static constexpr int64_t kPieceRows = 512;

  template <typename ToLogits>
  static Outputs score(const Inputs& inputs, const ToLogits& to_logits) {
    const Layout& layout = *inputs[0].layout;
    require_same_lengths(layout, "from", *inputs[1].layout, "target");
    at::Tensor sums = at::zeros({layout.size()}, inputs[0].values.options().dtype(at::kDouble));
    for (int64_t start = 0; start < layout.rows(); start += kPieceRows) {
      const auto piece = [&](const at::Tensor& rows) { return rows.slice(0, start, start + kPieceRows); };
      const at::Tensor log_probs = to_logits(piece(inputs[0].values)).log_softmax(1, at::kFloat);
      const at::Tensor scores = log_probs.gather(1, piece(inputs[1].values).unsqueeze(1)).squeeze(1);
      sums = sums.index_add(0, piece(layout.sequence_of_row()), scores.to(at::kDouble));
    }
    return {{sums.to(at::kFloat), layout.without_time()}};
  }
};

// The log-probability of `target` under CTC.
class CtcScore final : public Node {
 public:
  CtcScore(const Options& options, NodeBuilder& build) {
    const Spec logits = build.dense_sequence_input("from");
    const Spec target = build.label_input("target");
    blank_ = blank_label(options, build, logits.dim());
    nested_ = target.nesting == logits.nesting + 1;
    if (!target.has_time || (!nested_ && target.nesting != logits.nesting) || target.classes > logits.dim()) {
      throw options.error("target", "expected labels or hypotheses for each sequence of `from` ({}), found {}",
                          logits.describe(), target.describe());
    }
    build.output({.has_time = false, .nesting = target.nesting});
  }

  Outputs forward(const Inputs& inputs, Context&) const override {
    const at::Tensor scores =
        nested_ ? score_lists(inputs[0], inputs[1]) : ops::ctc_log_likelihood(inputs[0], inputs[1], blank_);
    return {{scores, inputs[1].layout->without_time()}};
  }

 private:
  // Scores the first hypothesis of every list, then the second, and so on, so that the logits are not repeated for
  // each.
  at::Tensor score_lists(const Sequences& logits, const Sequences& hypotheses) const {
    const Layout& layout = *hypotheses.layout;
    const int64_t sources = logits.layout->size();
    struct Round {
      Lengths lengths;
      std::vector<int64_t> rows;
    };
    std::vector<Round> rounds(1, {Lengths(sources), {}});
    std::vector<int64_t> seen(sources);
    std::vector<int64_t> places;
    for (int64_t i = 0; i < layout.size(); ++i) {
      const int64_t source = layout.nesting().owners[i];
      const int64_t rank = seen[source]++;
      if (rank == std::ssize(rounds)) {
        rounds.push_back({Lengths(sources), {}});
      }
      rounds[rank].lengths[source] = layout.lengths()[i];
      for (int64_t row = layout.offsets()[i]; row < layout.offsets()[i + 1]; ++row) {
        rounds[rank].rows.push_back(row);
      }
      places.push_back(rank * sources + source);
    }

    std::vector<at::Tensor> scores;
    for (const Round& round : rounds) {
      const Sequences targets{hypotheses.values.index_select(0, to_device(round.rows, layout.device())),
                              logits.layout->with_lengths(round.lengths)};
      scores.push_back(ops::ctc_log_likelihood(logits, targets, blank_));
    }
    return at::cat(scores).index_select(0, to_device(std::move(places), layout.device()));
  }

  int64_t blank_ = 0;
  bool nested_ = false;
};

}  // namespace

void register_rescoring_classes(Registry& registry) {
  registry.add<NodeClass>("hypotheses", maker_of<Hypotheses>());
  registry.add<NodeClass>("sequence_score", maker_of<SequenceScore>());
  registry.add<NodeClass>("ctc_score", maker_of<CtcScore>());
}

}  // namespace rtrain
