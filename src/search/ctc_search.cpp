#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <ranges>

#include "base/notice.h"
#include "base/text.h"
#include "ops/ctc_align.h"
#include "ops/transfer.h"
#include "search/beam.h"
#include "search/labels.h"
#include "search/nodes.h"
#include "search/word_search.h"

// The node ctc_search in its four kinds: greedy, label by label, frame by frame, and over words.
namespace rtrain {
namespace {

// Such as <blk>, [PAD], _ or BLANK.
bool looks_like_blank(std::string label) {
  std::ranges::transform(label, label.begin(), [](unsigned char c) { return std::tolower(c); });
  const bool in_brackets = label.size() > 2 && (label.ends_with('>') || label.ends_with(']'));
  return (in_brackets && label != "</s>" && label != "<unk>") || label == "_" ||
         label.find("blank") != std::string::npos;
}

// A config that only searches has no loss to compare the blank with, but the vocabulary may tell.
void check_ctc_vocabulary(const Options& options, const Spec& vocabulary, int64_t size) {
  if (vocabulary.classes > size) {
    warn_once("labels_differ", "{}: this vocabulary has {} labels, but the logits have only {}",
              options.where("vocab_of"), *vocabulary.classes, size);
  } else if (vocabulary.classes == size && !options.find("blank_index") &&
             !looks_like_blank(vocabulary.label_name(size - 1))) {
    warn_once("blank_is_a_label",
              "{}: is the last label by default, but that is '{}' in the vocabulary; state the blank",
              options.where("blank_index"), excerpt(vocabulary.label_name(size - 1)));
  }
}

// The blank stands for the end of a hypothesis.
Alphabet read_ctc_alphabet(const Options& options, NodeBuilder& build) {
  const Spec logits = build.peek(options.at("from"));
  require_ctc_logits(options, logits);
  Alphabet alphabet = read_alphabet(options, build, logits.dim());
  alphabet.end = blank_label(options, build, alphabet.size);
  if (alphabet.vocabulary) {
    check_ctc_vocabulary(options, *alphabet.vocabulary, alphabet.size);
  }
  return alphabet;
}

// Its first input is the logits.
class CtcSearch : public Node {
 public:
  Outputs forward(const Inputs& inputs, Context& context) const final {
    const at::NoGradGuard no_gradients;
    const Sequences& logits = inputs[0];
    const at::Tensor log_probs = logits.values.log_softmax(1, at::kFloat);
    const auto [scores, path] = log_probs.max(1);
    const NBestList greedy = hypotheses_of_paths(logits.with_values(path), scores, blank());
    if (std::ranges::any_of(greedy, [](const Hypothesis& hypothesis) { return std::isnan(hypothesis.score); })) {
      throw Error("a model of the search gave the score nan");
    }
    std::vector<NBestList> lists = search({inputs, log_probs, greedy}, context);
    if (frames_are_read(context) && !knows_frames()) {
      align(lists, logits);
    }
    return search_outputs(lists, search_, logits.layout);
  }

 protected:
  struct Given {
    const Inputs& inputs;
    const at::Tensor& log_probs;
    // The best path of each sequence.
    const NBestList& greedy;

    const Layout& sources() const { return *inputs[0].layout; }
  };

  CtcSearch(const Options& options, NodeBuilder& build) : alphabet_(read_ctc_alphabet(options, build)) {}

  int32_t blank() const { return int32_t(*alphabet_.end); }

  std::vector<FrameScores> by_sequence(const Array& log_probs, const Layout& sources) const {
    std::vector<FrameScores> all;
    for (int64_t i = 0; i < sources.size(); ++i) {
      const Array own = log_probs.slice(sources.offsets()[i], sources.offsets()[i + 1]);
      all.push_back({own.values<float>(), alphabet_.size, blank()});
    }
    return all;
  }

  // A beam can lose the greedy labels on its way, and must not end up worse than them. This adds them, with the parts
  // of the scorers, where they are missing. It gives the sources of those lists.
  std::vector<int64_t> add_greedy(std::vector<NBestList>& lists, const Given& given, const ScorerSet& scorers,
                                  std::span<const Sequences> scorer_inputs, Context& context) const {
    std::vector<int64_t> sources;
    LabelSequences labels;
    for (int64_t i = 0; i < std::ssize(lists); ++i) {
      if (std::ranges::count(lists[i], given.greedy[i].labels, &Hypothesis::labels) == 0) {
        sources.push_back(i);
        labels.push_back(given.greedy[i].labels);
      }
    }
    if (!sources.empty()) {
      NBestList added = scorers.start(given.sources(), scorer_inputs, context).score_with_end(labels, sources, blank());
      for (size_t i = 0; i < sources.size(); ++i) {
        lists[sources[i]].push_back(std::move(added[i]));
      }
    }
    return sources;
  }

  void keep_best(NBestList& list, int64_t count) const {
    sort_by_score(list);
    list.resize(std::min(count, std::ssize(list)));
    for (Hypothesis& hypothesis : list) {
      hypothesis.parts.resize(search_.parts.size());
    }
  }

  Alphabet alphabet_;
  Spec::Search search_{.frames = Spec::Search::Frames::of_labels};

 private:
  virtual std::vector<NBestList> search(const Given& given, Context& context) const = 0;
  virtual bool knows_frames() const { return false; }

  void align(std::vector<NBestList>& lists, const Sequences& logits) const {
    const Sequences labels = search_outputs(lists, {}, logits.layout)[0];
    const ops::CtcAlignment alignment = ops::ctc_align(logits, labels, blank());
    NBestList aligned = hypotheses_of_paths(alignment.paths, alignment.frame_scores, blank());
    for (auto next = aligned.begin(); Hypothesis& hypothesis : lists | std::views::join) {
      hypothesis.spans = std::move(next++->spans);
    }
  }
};

double normalized(double score, const Hypothesis& hypothesis, double length_exponent) {
  return score / std::pow(double(hypothesis.labels.size()) + 1, length_exponent);
}

class GreedyCtcSearch final : public CtcSearch {
 public:
  GreedyCtcSearch(const Options& options, NodeBuilder& build) : CtcSearch(options, build) {
    build.input("from");
    declare_search_outputs(build, alphabet_.labels(), search_);
  }

 private:
  bool knows_frames() const override { return true; }

  std::vector<NBestList> search(const Given& given, Context& /*context*/) const override {
    std::vector<NBestList> lists;
    for (const Hypothesis& hypothesis : given.greedy) {
      lists.push_back({hypothesis});
    }
    return lists;
  }
};

class CtcSearchByLabels final : public CtcSearch {
 public:
  CtcSearchByLabels(const Options& options, NodeBuilder& build) : CtcSearch(options, build) {
    scorers_.add_model(options, make_ctc_scorer(options, build, alphabet_));
    scorers_.add_scorers(options, build, alphabet_);
    beam_ = BeamOptions::read(options, alphabet_, scorers_, /*default_exponent=*/0);
    search_.parts = scorers_.parts();
    declare_search_outputs(build, alphabet_.labels(), search_);
  }

 private:
  std::vector<NBestList> search(const Given& given, Context& context) const override {
    // A label for each frame, and the end.
    Lengths limits = given.sources().lengths();
    for (int64_t& limit : limits) {
      ++limit;
    }
    ScorerSet::Run run = scorers_.start(given.sources(), given.inputs, context);
    std::vector<NBestList> lists = beam_search(run, limits, beam_);
    for (const int64_t source : add_greedy(lists, given, scorers_, given.inputs, context)) {
      Hypothesis& added = lists[source].back();
      added.score = normalized(added.score, added, beam_.length_exponent);
      keep_best(lists[source], beam_.size);
    }
    return lists;
  }

  ScorerSet scorers_;
  BeamOptions beam_;
};

class CtcSearchByFrames final : public CtcSearch {
 public:
  CtcSearchByFrames(const Options& options, NodeBuilder& build)
      : CtcSearch(options, build),
        beam_(FrameBeamOptions::read(options, /*default_threshold=*/-kImpossible)),
        length_exponent_(options.between("length_normalization_exponent", -10, 10, 0)) {
    build.input("from");
    search_.parts = scorers_.add_scorers_beside_model(options, build, alphabet_);
    declare_search_outputs(build, alphabet_.labels(), search_);
  }

 private:
  std::vector<NBestList> search(const Given& given, Context& context) const override {
    const Array log_probs = to_array(given.log_probs);
    const std::vector<FrameScores> sources = by_sequence(log_probs, given.sources());
    const std::span<const Sequences> scorer_inputs = std::span(given.inputs).subspan(1);
    Prefixes prefixes(scorers_, given.sources(), scorer_inputs, context);
    std::vector<NBestList> lists = ctc_frame_search(sources, prefixes, beam_);
    for (const int64_t source : add_greedy(lists, given, scorers_, scorer_inputs, context)) {
      lists[source].back().score = given.greedy[source].score;
    }
    at::parallel_for(0, std::ssize(lists), 1, [&](int64_t begin, int64_t end) {
      for (int64_t source = begin; source < end; ++source) {
        for (Hypothesis& hypothesis : lists[source]) {
          // The beam has summed only some of the alignments.
          const double ctc = std::max(hypothesis.score, ctc_log_probability(sources[source], hypothesis.labels));
          const double sum = beam_.weight * ctc + weighted_sum(hypothesis.parts, scorers_.weights());
          hypothesis.score = normalized(sum, hypothesis, length_exponent_);
          hypothesis.parts.insert(hypothesis.parts.begin(), ctc);
          hypothesis.spans.clear();
        }
        keep_best(lists[source], beam_.size);
      }
    });
    return lists;
  }

  FrameBeamOptions beam_;
  double length_exponent_;
  ScorerSet scorers_;
};

class CtcSearchOverWords final : public CtcSearch {
 public:
  CtcSearchOverWords(const Options& options, NodeBuilder& build)
      : CtcSearch(options, build),
        beam_(FrameBeamOptions::read(options, /*default_threshold=*/25)),
        words_(options.child("words"), build.peek(options.at("vocab_of")).vocabulary, alphabet_.size, blank()) {
    if (options.find("scorers")) {
      throw options.error("scorers", "a search over words takes none; apply them to its list with a rerank node");
    }
    build.input("from");
    search_.has_words = true;
    search_.parts = {options.get<std::string>("from")};
    std::ranges::copy(word_score_parts(words_), std::back_inserter(search_.parts));
    if (std::ranges::count(search_.parts, search_.parts[0]) > 1) {
      throw options.error("from", "'{}' also names a part of the score; rename that node", search_.parts[0]);
    }
    declare_search_outputs(build, alphabet_.labels(), search_);
  }

 private:
  std::vector<NBestList> search(const Given& given, Context& /*context*/) const override {
    if (!lexicon_) {
      lexicon_.emplace(words_);
    }
    const Array log_probs = to_array(given.log_probs);
    const std::vector<FrameScores> sources = by_sequence(log_probs, given.sources());
    std::vector<NBestList> lists(sources.size());
    at::parallel_for(0, std::ssize(lists), 1, [&](int64_t begin, int64_t end) {
      for (int64_t source = begin; source < end; ++source) {
        lists[source] = word_search(sources[source], *lexicon_, words_, beam_);
      }
    });
    return lists;
  }

  FrameBeamOptions beam_;
  WordOptions words_;
  // Read on first use: training neither waits for the files nor needs them to exist.
  mutable std::optional<Lexicon> lexicon_;
};

std::unique_ptr<Node> make_ctc_search(const Options& options, NodeBuilder& build) {
  if (options.find("words")) {
    options.choice("synchronous", {"time"}, "time");
    return std::make_unique<CtcSearchOverWords>(options, build);
  }
  const bool has_beam = options.find("beam_size").has_value();
  if (options.child_or_empty("scorers").keys().empty() && !options.find("synchronous") && !has_beam) {
    return std::make_unique<GreedyCtcSearch>(options, build);
  }
  // Only that search has turns.
  if (options.choice("synchronous", {"time", "label"}, options.has("max_active_seqs") ? "label" : "time") == "label") {
    return std::make_unique<CtcSearchByLabels>(options, build);
  }
  return std::make_unique<CtcSearchByFrames>(options, build);
}

}  // namespace

void register_ctc_search(Registry& registry) { registry.add<NodeClass>("ctc_search", make_ctc_search); }

}  // namespace rtrain
