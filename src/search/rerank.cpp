#include <ATen/core/grad_mode.h>

#include "ops/transfer.h"
#include "search/labels.h"
#include "search/nodes.h"
#include "search/scorer_set.h"

namespace rtrain {
namespace {

// Sorts each list by a weighted sum of scores. Its inputs are the hypotheses, those of `weights`, the scorers', and
// the words and frames of the search that made the lists.
class Rerank final : public Node {
 public:
  Rerank(const Options& options, NodeBuilder& build) {
    const Spec hypotheses = build.search_input(options.at("from"));
    if (!hypotheses.classes || !hypotheses.has_time || hypotheses.nesting != 1) {
      throw options.error("from", "expected a search or a `hypotheses` node, found {}", hypotheses.describe());
    }
    const Options weights = options.child_or_empty("weights");
    for (const std::string& name : weights.keys()) {
      add_score(name, weights, build);
    }

    Alphabet alphabet = read_alphabet(options, build, *hypotheses.classes + 1);
    alphabet.end = end_ = *hypotheses.classes;
    scorers_.add_scorers(options, build, alphabet, names_);
    weights_.insert(weights_.end(), scorers_.weights().begin(), scorers_.weights().end());
    if (weights_.empty()) {
      throw options.error("weights", "there is nothing to rank by; give weights such as {{scores: 1}}, or scorers");
    }
    search_ = {.parts = names_, .reorders = hypotheses.origin};
    for (const std::string& name : scorers_.parts()) {
      search_.parts.push_back(name);
    }
    search_.has_words = build.output_of(hypotheses.origin, "text") && build.output_of(hypotheses.origin, "word_ends");
    if (hypotheses.search && hypotheses.search->frames == Spec::Search::Frames::of_labels) {
      search_.frames = hypotheses.search->frames;
      build.output_of(hypotheses.origin, "frames");
      build.output_of(hypotheses.origin, "confidences");
    }
    declare_search_outputs(build, *hypotheses.classes, search_);
  }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    const at::NoGradGuard no_gradients;
    const Layout::Nesting& nesting = inputs[0].layout->nesting();
    NBestList hypotheses;
    if (!nesting.owners.empty()) {
      ScorerSet::Run run = scorers_.start(*nesting.outer, std::span(inputs).subspan(1 + names_.size()), context);
      hypotheses = run.score_with_end(read_labels(inputs[0]), nesting.owners, end_);
    }
    for (size_t part = 0; part < names_.size(); ++part) {
      const Array scores = read_scores(names_[part], inputs[1 + part], nesting);
      for (size_t i = 0; i < hypotheses.size(); ++i) {
        hypotheses[i].parts.insert(hypotheses[i].parts.begin() + int64_t(part), scores.values<double>()[i]);
      }
    }
    if (const size_t first = 1 + names_.size() + scorers_.num_inputs(); search_.has_words) {
      read_words(inputs[first], inputs[first + 1], hypotheses);
    }
    if (search_.frames != Spec::Search::Frames::none) {
      read_spans(inputs[inputs.size() - 2], inputs.back(), hypotheses);
    }
    return search_outputs(rank(std::move(hypotheses), nesting), search_, nesting.outer);
  }

 private:
  void add_score(const std::string& name, const Options& weights, NodeBuilder& build) {
    // A data key has its list's scores as frames; a node on hypotheses has one scalar for each.
    const Spec score = build.input(weights.key(name));
    if (!score.frame_shape.empty() || score.classes || score.nesting != (score.has_time ? 0 : 1)) {
      throw weights.error(name, "expected one number for each hypothesis, but '{}' is {}", name, score.describe());
    }
    names_.push_back(name);
    weights_.push_back(read_weight(weights.at(name)));
  }

  static Array read_scores(const std::string& name, const Sequences& scores, const Layout::Nesting& hypotheses) {
    // For each source, the number of its hypotheses minus that of its scores.
    Lengths unscored(hypotheses.outer->size());
    for (const int64_t owner : hypotheses.owners) {
      ++unscored[owner];
    }
    const Layout& layout = *scores.layout;
    for (int64_t i = 0; i < layout.size(); ++i) {
      unscored[layout.nesting().outer ? layout.nesting().owners[i] : i] -= layout.lengths()[i];
    }
    if (unscored != Lengths(unscored.size())) {
      throw Error("'{}' does not have one score for each hypothesis; it must belong to the same list", name);
    }
    return to_array(scores.values.to(at::kDouble));
  }

  std::vector<NBestList> rank(NBestList hypotheses, const Layout::Nesting& nesting) const {
    std::vector<NBestList> lists(nesting.outer->size());
    for (size_t i = 0; i < hypotheses.size(); ++i) {
      hypotheses[i].score = weighted_sum(hypotheses[i].parts, weights_);
      hypotheses[i].index = std::ssize(lists[nesting.owners[i]]);
      lists[nesting.owners[i]].push_back(std::move(hypotheses[i]));
    }
    for (NBestList& list : lists) {
      sort_by_score(list);
      // Every sequence gets a result.
      if (list.empty()) {
        list.push_back({kImpossible, {}, std::vector<double>(weights_.size())});
      }
    }
    return lists;
  }

  // The keys of the option `weights`.
  std::vector<std::string> names_;
  // Their weights, and then those of the scorers.
  std::vector<double> weights_;
  ScorerSet scorers_;
  int64_t end_ = 0;
  Spec::Search search_;
};

}  // namespace

void register_rerank_classes(Registry& registry) { registry.add<NodeClass>("rerank", maker_of<Rerank>()); }

}  // namespace rtrain
