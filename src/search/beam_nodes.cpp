#include <ATen/core/grad_mode.h>

#include "ops/transfer.h"
#include "search/beam.h"
#include "search/labels.h"
#include "search/nodes.h"

// The nodes beam_search and ctc_search.
namespace rtrain {
namespace {

// Its first input is that of its own model: an encoder's output, or CTC logits.
class BeamNode : public Node {
 public:
  Outputs forward(const Inputs& inputs, Context& context) const override {
    const at::NoGradGuard no_gradients;
    const LayoutPtr& sources = inputs[0].layout;
    Lengths limits = sources->lengths();
    for (int64_t& limit : limits) {
      limit = max_steps(limit);
    }
    ScorerSet::Run run = scorers_.start(*sources, inputs, context);
    return search_outputs(beam_search(run, limits, beam_), beam_.parts, sources);
  }

 protected:
  void configure(const Options& options, NodeBuilder& build, const Alphabet& alphabet, std::unique_ptr<Scorer> model,
                 double default_exponent) {
    scorers_.add_model(options, std::move(model));
    scorers_.add_scorers(options, build, alphabet);
    beam_ = {.size = options.at_least("beam_size", 1, 12),
             .end = *alphabet.end,
             .length_exponent = options.between("length_normalization_exponent", -10, 10, default_exponent),
             .parts = scorers_.parts().size()};
  }

  std::vector<std::string> parts() const { return scorers_.parts(); }

 private:
  virtual int64_t max_steps(int64_t source_length) const = 0;

  ScorerSet scorers_;
  BeamOptions beam_;
};

class BeamSearch final : public BeamNode {
 public:
  BeamSearch(const Options& options, NodeBuilder& build) {
    Alphabet alphabet = read_decoder_alphabet(options, build);
    alphabet.end = required_label(options, "eos_label", alphabet.size, alphabet.eos_label);
    std::unique_ptr<Scorer> decoder = make_decoder_scorer(options, build, alphabet);
    if (!decoder->has_input()) {
      throw options.error("from", "this model has no encoder to search by; `sample` draws from a language model");
    }
    configure(options, build, alphabet, std::move(decoder), 1);
    declare_search_outputs(build, alphabet.size, parts());

    if (const std::optional<Setting> limit = options.find("max_seq_len")) {
      limit_ = limit->formula({"source_len"});
      where_ = limit->where();
      if (limit->is_number()) {
        limit->at_least(0);
      }
    }
  }

 private:
  int64_t max_steps(int64_t source_length) const override {
    if (!limit_) {
      return source_length;
    }
    const double steps = limit_({{"source_len", double(source_length)}});
    if (!(steps >= 0 && steps < 1e15) || steps != double(int64_t(steps))) {
      throw InputError("{}: expected a whole number of at least 0, found {}; ceil(...) rounds up", where_, steps);
    }
    return int64_t(steps);
  }

  Formula limit_;
  std::string where_;
};

// The blank stands for the end of a hypothesis.
Alphabet read_ctc_alphabet(const Options& options, NodeBuilder& build) {
  const Spec logits = build.peek(options.at("from"));
  require_ctc_logits(options, logits);
  Alphabet alphabet = read_alphabet(options, build, logits.dim());
  alphabet.end = blank_label(options, alphabet.size);
  return alphabet;
}

class CtcPrefixSearch final : public BeamNode {
 public:
  CtcPrefixSearch(const Options& options, NodeBuilder& build) {
    const Alphabet alphabet = read_ctc_alphabet(options, build);
    configure(options, build, alphabet, make_ctc_scorer(options, build, alphabet), 0);
    declare_search_outputs(build, alphabet.labels(), parts());
  }

 private:
  // A label for each frame, and the end.
  int64_t max_steps(int64_t source_length) const override { return source_length + 1; }
};

class CtcGreedySearch final : public Node {
 public:
  CtcGreedySearch(const Options& options, NodeBuilder& build) {
    const Alphabet alphabet = read_ctc_alphabet(options, build);
    blank_ = *alphabet.end;
    build.input("from");
    declare_search_outputs(build, alphabet.labels(), {});
  }

  Outputs forward(const Inputs& inputs, Context&) const override {
    const at::NoGradGuard no_gradients;
    const Sequences& logits = inputs[0];
    const at::Tensor best = logits.values.argmax(1);
    const Array scores = to_array(logits.values.log_softmax(1, at::kFloat).gather(1, best.unsqueeze(1)));
    auto score = scores.values<float>().begin();

    std::vector<NBestList> lists;
    for (const std::vector<int32_t>& path : read_labels(logits.with_values(best))) {
      Hypothesis& hypothesis = lists.emplace_back(1).front();
      for (size_t t = 0; t < path.size(); ++t) {
        hypothesis.score += *score++;
        if (path[t] != blank_ && (t == 0 || path[t] != path[t - 1])) {
          hypothesis.labels.push_back(path[t]);
        }
      }
    }
    return search_outputs(lists, 0, logits.layout);
  }

 private:
  int64_t blank_ = 0;
};

std::unique_ptr<Node> make_ctc_search(const Options& options, NodeBuilder& build) {
  const bool has_beam = options.find("beam_size").has_value();
  if (!options.child_or_empty("scorers").keys().empty() || has_beam) {
    return std::make_unique<CtcPrefixSearch>(options, build);
  }
  return std::make_unique<CtcGreedySearch>(options, build);
}

}  // namespace

void register_beam_search_classes(Registry& registry) {
  registry.add<NodeClass>("beam_search", maker_of<BeamSearch>());
  registry.add<NodeClass>("ctc_search", make_ctc_search);
}

}  // namespace rtrain
