#include <ATen/core/grad_mode.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <unordered_map>

#include "graph/joint.h"
#include "ops/linear.h"
#include "ops/transfer.h"
#include "search/ctc_frame_search.h"
#include "search/labels.h"
#include "search/nodes.h"

namespace rtrain {
namespace {

// A transducer at work on the hypotheses of one batch. It starts with an empty one for each source.
class TransducerRun {
 public:
  TransducerRun(const Joint& joint, const LabelReader& reader, const Sequences& acoustic, Context& context)
      : joint_(joint),
        reader_(*reader.decoder),
        acoustic_(acoustic.values.to(context.compute_type)),
        context_(context),
        state_(reader_.start(acoustic.layout->size(), nullptr, context)) {
    const int64_t sources = acoustic.layout->size();
    histories_ = read(std::vector(sources, reader.first_labels.front()), Lengths(sources, 1));
  }

  // float32 [pairs, classes], for pairs of a row of the frames and a hypothesis.
  at::Tensor log_probs(std::vector<int64_t> rows, std::vector<int64_t> hypotheses) const {
    const at::Tensor sums = acoustic_.index_select(0, on_device(std::move(rows)))
                                .add_(histories_.index_select(0, on_device(std::move(hypotheses))));
    return ops::linear(ops::activate(sums, joint_.activation()), joint_.output_layer().projection(context_))
        .log_softmax(1, at::kFloat);
  }

  void extend(const Extensions& next) {
    if (next.size() == 0) {
      return;
    }
    state_->select(next.parents);
    histories_ = histories_.index_select(0, on_device(next.parents));
    std::vector<int64_t> grown, labels;
    Lengths counts(next.size());
    for (int64_t i = 0; i < next.size(); ++i) {
      if (next.labels[i] != Extensions::kNoLabel) {
        grown.push_back(i);
        labels.push_back(next.labels[i]);
        counts[i] = 1;
      }
    }
    if (!grown.empty()) {
      histories_.index_copy_(0, on_device(std::move(grown)), read(std::move(labels), std::move(counts)));
    }
  }

 private:
  at::Tensor on_device(std::vector<int64_t> indices) const { return to_device(std::move(indices), acoustic_.device()); }

  at::Tensor read(std::vector<int64_t> labels, Lengths counts) {
    const Sequences input{on_device(std::move(labels)), Layout::make(std::move(counts), acoustic_.device())};
    return reader_.logits(reader_.advance(input, *state_, context_), context_).to(acoustic_.scalar_type());
  }

  const Joint& joint_;
  const Decoder& reader_;
  at::Tensor acoustic_;
  Context& context_;
  std::unique_ptr<DecoderState> state_;
  // The joint's second input for each hypothesis.
  at::Tensor histories_;
};

// Its first input is that of the joint.
class TransducerSearch : public Node {
 public:
  Outputs forward(const Inputs& inputs, Context& context) const final {
    const at::NoGradGuard no_gradients;
    TransducerRun run(joint_, reader_, inputs[0], context);
    return search_outputs(search(run, inputs, context), search_, inputs[0].layout);
  }

 protected:
  TransducerSearch(const Options& options, NodeBuilder& build)
      : joint_(Joint::borrow(options, build)),
        reader_(build.reader_behind(options.at("from"), 1)),
        alphabet_(read_alphabet(options, build, build.peek(options.at("from")).dim())),
        most_symbols_(options.at_least("max_symbols_per_frame", 1, 5)) {
    if (build.input_of(options.at("from"), 0).nesting != 0) {
      throw options.error("from", "its encoder runs on chunks or hypotheses; a search needs whole sequences");
    }
    if (reader_.first_labels.size() != 1) {
      throw options.error("from", "the joint's second input must start at a pad node with `padding: [1, 0]`");
    }
    alphabet_.end = blank_label(options, build, alphabet_.size);
    if (reader_.classes < alphabet_.labels()) {
      throw options.error("from", "the joint has {} labels besides the blank, but its history reads only {}",
                          alphabet_.labels(), reader_.classes);
    }
  }

  int32_t blank() const { return int32_t(*alphabet_.end); }

  static Array on_host(const at::Tensor& log_probs) {
    Array scores = to_array(log_probs);
    if (std::ranges::any_of(scores.values<float>(), [](float score) { return std::isnan(score); })) {
      throw Error("a model of the search gave the score nan");
    }
    return scores;
  }

  const Joint& joint_;
  LabelReader reader_;
  Alphabet alphabet_;
  int64_t most_symbols_;
  Spec::Search search_{.frames = Spec::Search::Frames::of_labels};

 private:
  virtual std::vector<NBestList> search(TransducerRun& run, const Inputs& inputs, Context& context) const = 0;
};

class GreedyTransducerSearch final : public TransducerSearch {
 public:
  GreedyTransducerSearch(const Options& options, NodeBuilder& build) : TransducerSearch(options, build) {
    declare_search_outputs(build, alphabet_.labels(), search_);
  }

 private:
  struct Progress {
    int64_t source;
    int64_t frame = 0;
    // The labels that it has given at that frame.
    int64_t symbols = 0;
  };

  // Most frames give the blank, so a step tries several with the same history.
  static constexpr int64_t kFramesAtOnce = 8;

  std::vector<NBestList> search(TransducerRun& run, const Inputs& inputs, Context& /*context*/) const override {
    const Layout& sources = *inputs[0].layout;
    std::vector<NBestList> lists(sources.size(), NBestList(1));
    std::vector<Progress> active;
    active.reserve(sources.size());
    for (int64_t source = 0; source < sources.size(); ++source) {
      active.push_back({source});
    }
    const auto frames_ahead = [&](const Progress& own) {
      return std::min(kFramesAtOnce, sources.lengths()[own.source] - own.frame);
    };
    while (!active.empty() && sources.rows() > 0) {
      std::vector<int64_t> rows, hypotheses;
      for (int64_t i = 0; i < std::ssize(active); ++i) {
        for (int64_t ahead = 0; ahead < frames_ahead(active[i]); ++ahead) {
          rows.push_back(sources.offsets()[active[i].source] + active[i].frame + ahead);
          hypotheses.push_back(i);
        }
      }
      const at::Tensor log_probs = run.log_probs(std::move(rows), std::move(hypotheses));
      const auto [best_scores, best_labels] = log_probs.max(1);
      const Array table =
          on_host(at::stack({log_probs.select(1, blank()), best_scores, best_labels.to(at::kFloat)}, 1));

      Extensions next;
      std::vector<Progress> still_active;
      std::span<const float> rest = table.values<float>();
      for (int64_t i = 0; i < std::ssize(active); ++i) {
        const std::span<const float> own = rest.first(3 * frames_ahead(active[i]));
        rest = rest.subspan(own.size());
        const int64_t label = advance(active[i], own, lists[active[i].source][0]);
        if (frames_ahead(active[i]) > 0) {
          still_active.push_back(active[i]);
          next.add(i, label);
        }
      }
      active = std::move(still_active);
      run.extend(next);
    }
    return lists;
  }

  // Goes up to the first label, and gives it. Each frame has the score of the blank, the best score and its label.
  int64_t advance(Progress& progress, std::span<const float> frames, Hypothesis& hypothesis) const {
    for (; !frames.empty(); frames = frames.subspan(3)) {
      const auto label = int32_t(frames[2]);
      if (label == blank() || progress.symbols == most_symbols_) {
        hypothesis.score += frames[0];
        progress = {progress.source, progress.frame + 1};
        continue;
      }
      hypothesis.score += frames[1];
      hypothesis.labels.push_back(label);
      hypothesis.spans.push_back({progress.frame, progress.frame + 1, std::exp(frames[1])});
      ++(joint_.is_monotonic() ? progress.frame : progress.symbols);
      return label;
    }
    return Extensions::kNoLabel;
  }
};

// In each step, the open hypotheses of a source either close its frame with the blank, or give one more label there.
// When none is open, the source goes on to its next frame.
class TransducerBeamSearch final : public TransducerSearch {
 public:
  TransducerBeamSearch(const Options& options, NodeBuilder& build)
      : TransducerSearch(options, build), beam_(FrameBeamOptions::read(options, /*default_threshold=*/-kImpossible)) {
    search_.parts = scorers_.add_scorers_beside_model(options, build, alphabet_);
    declare_search_outputs(build, alphabet_.labels(), search_);
  }

 private:
  // A prefix, or one with another label.
  struct Entry {
    int64_t prefix;
    int64_t label = Extensions::kNoLabel;
    // Of its paths, and with the scorers.
    double log_prob = 0, score = 0;
    float confidence = 1;
  };

  struct Beam {
    int64_t frame = 0, symbols = 0;
    std::vector<Entry> open, closed{};
  };

  std::vector<NBestList> search(TransducerRun& run, const Inputs& inputs, Context& context) const override {
    const Layout& sources = *inputs[0].layout;
    Prefixes prefixes(scorers_, sources, std::span(inputs).subspan(1), context);
    std::vector<NBestList> lists(sources.size());
    std::vector<Beam> beams;
    beams.reserve(sources.size());
    for (int64_t source = 0; source < sources.size(); ++source) {
      beams.push_back({.open = {{source}}});
    }
    for (;;) {
      std::vector<int64_t> rows, hypotheses;
      for (int64_t source = 0; source < sources.size(); ++source) {
        Beam& beam = beams[source];
        if (beam.frame == sources.lengths()[source] && !beam.open.empty()) {
          lists[source] = finished_list(std::exchange(beam.open, {}), prefixes);
        }
        for (const Entry& entry : beam.open) {
          rows.push_back(sources.offsets()[source] + beam.frame);
          hypotheses.push_back(entry.prefix);
        }
      }
      if (rows.empty()) {
        return lists;
      }
      const Array log_probs = on_host(run.log_probs(std::move(rows), std::move(hypotheses)));
      std::span<const float> rest = log_probs.values<float>();
      Extensions next;
      std::vector<LabelSpan> spans;
      for (Beam& beam : beams) {
        if (beam.open.empty()) {
          continue;
        }
        const FrameScores own{rest.first(beam.open.size() * alphabet_.size), alphabet_.size, blank()};
        rest = rest.subspan(own.values.size());
        step(beam, own, prefixes);
        for (std::vector<Entry>* entries : {&beam.closed, &beam.open}) {
          for (Entry& entry : *entries) {
            spans.push_back({beam.frame, beam.frame + 1, entry.confidence});
            entry.prefix = next.add(entry.prefix, std::exchange(entry.label, Extensions::kNoLabel));
          }
        }
        if (beam.open.empty()) {
          beam = {.frame = beam.frame + 1, .open = std::move(beam.closed)};
        }
      }
      prefixes.extend(next, spans);
      run.extend(next);
    }
  }

  // `scores` has a row for each open entry.
  void step(Beam& beam, const FrameScores& scores, const Prefixes& prefixes) const {
    std::vector<Entry> grown;
    std::vector<int32_t> labels;
    const bool may_grow = beam.symbols++ < most_symbols_;
    for (int64_t i = 0; i < std::ssize(beam.open); ++i) {
      const Entry& entry = beam.open[i];
      beam.closed.push_back({.prefix = entry.prefix, .log_prob = entry.log_prob + scores[i][blank()]});
      // Twice the beam, since the scorers may prefer other labels.
      find_likely_labels(scores[i], blank(), kImpossible, may_grow ? 2 * beam_.size : 0, labels);
      for (const int32_t label : labels) {
        (joint_.is_monotonic() ? beam.closed : grown)
            .push_back({entry.prefix, label, entry.log_prob + scores[i][label], 0, std::exp(scores[i][label])});
      }
    }
    sum_equal_labels(beam.closed, prefixes);
    keep_best(beam.closed, prefixes);
    keep_best(grown, prefixes);
    const bool is_full = std::ssize(beam.closed) == beam_.size;
    const double least =
        std::max(is_full ? beam.closed.back().score : kImpossible, beam.closed[0].score - beam_.threshold);
    std::erase_if(grown, [&](const Entry& entry) { return entry.score <= least; });
    beam.open = std::move(grown);
  }

  // The likeliest of them stays, with its frames.
  static void sum_equal_labels(std::vector<Entry>& entries, const Prefixes& prefixes) {
    std::ranges::stable_sort(entries, std::greater(), &Entry::log_prob);
    std::unordered_map<uint64_t, size_t> places;
    std::vector<Entry> distinct;
    for (const Entry& entry : entries) {
      const uint64_t key = prefixes.key(entry.prefix);
      const auto [found, is_new] = places.emplace(entry.label < 0 ? key : key_with(key, entry.label), distinct.size());
      if (is_new) {
        distinct.push_back(entry);
      } else {
        distinct[found->second].log_prob = log_add(distinct[found->second].log_prob, entry.log_prob);
      }
    }
    entries = std::move(distinct);
  }

  void keep_best(std::vector<Entry>& entries, const Prefixes& prefixes) const {
    for (Entry& entry : entries) {
      entry.score = beam_.weight * entry.log_prob +
                    (entry.label < 0 ? prefixes.score(entry.prefix) : prefixes.score_with(entry.prefix, entry.label));
    }
    std::ranges::stable_sort(entries, std::greater(), &Entry::score);
    while (std::ssize(entries) > beam_.size ||
           (entries.size() > 1 && entries.back().score < entries[0].score - beam_.threshold)) {
      entries.pop_back();
    }
  }

  NBestList finished_list(const std::vector<Entry>& entries, const Prefixes& prefixes) const {
    NBestList list;
    for (const Entry& entry : entries) {
      Hypothesis& hypothesis = list.emplace_back(prefixes.finished(entry.prefix, blank()));
      hypothesis.score = beam_.weight * entry.log_prob + prefixes.score_with(entry.prefix, blank());
      hypothesis.parts.insert(hypothesis.parts.begin(), entry.log_prob);
      hypothesis.parts.resize(search_.parts.size());
    }
    sort_by_score(list);
    return list;
  }

  FrameBeamOptions beam_;
  ScorerSet scorers_;
};

std::unique_ptr<Node> make_transducer_search(const Options& options, NodeBuilder& build) {
  const bool has_beam = options.find("beam_size").has_value();
  if (!options.child_or_empty("scorers").keys().empty() || has_beam) {
    return std::make_unique<TransducerBeamSearch>(options, build);
  }
  return std::make_unique<GreedyTransducerSearch>(options, build);
}

}  // namespace

void register_transducer_search(Registry& registry) {
  registry.add<NodeClass>("transducer_search", make_transducer_search);
}

}  // namespace rtrain
