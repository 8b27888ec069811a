#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/notice.h"
#include "base/text.h"
#include "ops/transfer.h"
#include "search/beam.h"
#include "search/labels.h"
#include "search/nodes.h"
#include "search/prompt.h"

// The nodes beam_search and ctc_search.
namespace rtrain {
namespace {

// Its inputs are those of its own model (an encoder's output or CTC logits), of its other scorers, and of its prompt.
class BeamNode : public Node {
 public:
  Outputs forward(const Inputs& inputs, Context& context) const override {
    const at::NoGradGuard no_gradients;
    const LayoutPtr& sources = inputs[0].layout;
    const LabelSequences prompts = prompt_.read(inputs);
    Lengths limits(sources->size());
    for (size_t i = 0; i < limits.size(); ++i) {
      limits[i] = max_steps(sources->lengths()[i], std::ssize(prompts[i]));
    }
    ScorerSet::Run run = scorers_.start(*sources, inputs, context);
    run.append(prompts);
    std::vector<NBestList> lists = beam_search(run, limits, beam_);
    for (size_t i = 0; i < lists.size(); ++i) {
      for (Hypothesis& hypothesis : lists[i]) {
        // The end takes a step too.
        hypothesis.cut = std::ssize(hypothesis.labels) == limits[i];
      }
    }
    return search_outputs(lists, search_, sources);
  }

 protected:
  void configure(const Options& options, NodeBuilder& build, const Alphabet& alphabet, std::unique_ptr<Scorer> model,
                 double default_exponent) {
    scorers_.add_model(options, std::move(model));
    scorers_.add_scorers(options, build, alphabet);
    beam_ = {.size = options.at_least("beam_size", 1, 12),
             .end = alphabet.end,
             .length_exponent = options.between("length_normalization_exponent", -10, 10, default_exponent),
             .num_parts = scorers_.parts().size(),
             .max_active_sources = options.at_least("max_active_seqs", 1, beam_.max_active_sources)};
    search_.parts = scorers_.parts();
  }

  // To be called after `configure`, since the prompt is the last input.
  const Prompt& add_prompt(const Options& options, NodeBuilder& build, const Alphabet& alphabet) {
    return prompt_ = Prompt(options, build, alphabet);
  }

  Spec::Search search_;

 private:
  // `source_length` is that of the first input.
  virtual int64_t max_steps(int64_t source_length, int64_t prompt_length) const = 0;

  ScorerSet scorers_;
  Prompt prompt_;
  BeamOptions beam_;
};

class BeamSearch final : public BeamNode {
 public:
  BeamSearch(const Options& options, NodeBuilder& build) {
    Alphabet alphabet = read_decoder_alphabet(options, build);
    alphabet.end = label_unless_null(options, "eos_label", alphabet.size, alphabet.eos_label);
    std::unique_ptr<Scorer> decoder = make_decoder_scorer(options, build, alphabet);
    has_encoder_ = decoder->has_input();
    configure(options, build, alphabet, std::move(decoder), 1);
    if (!add_prompt(options, build, alphabet).has_input() && !has_encoder_) {
      throw options.error("from", "this model has no encoder; name the data key that it should continue under prompt");
    }
    if (alphabet.end) {
      note_length_limit(search_, options);
    }
    declare_search_outputs(build, alphabet.size, search_);

    if (const std::optional<Setting> limit = options.find("max_seq_len")) {
      std::vector<std::string> variables = {"prompt_len"};
      if (has_encoder_) {
        variables.emplace_back("source_len");
      }
      limit_ = limit->formula(variables);
      limit_location_ = limit->where();
      if (limit->is_number()) {
        limit->at_least(0);
      }
    }
  }

 private:
  int64_t max_steps(int64_t source_length, int64_t prompt_length) const override {
    if (!limit_) {
      return has_encoder_ ? source_length : kDefaultMaxNewLabels;
    }
    Variables variables = {{"prompt_len", double(prompt_length)}};
    if (has_encoder_) {
      variables.emplace("source_len", double(source_length));
    }
    const double steps = limit_(variables);
    if (!(steps >= 0 && steps < 1e15) || steps != double(int64_t(steps))) {
      throw InputError("{}: expected a whole number of at least 0, found {}; ceil(...) rounds up", limit_location_,
                       steps);
    }
    return int64_t(steps);
  }

  bool has_encoder_ = false;
  Formula limit_;
  std::string limit_location_;
};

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

class CtcPrefixSearch final : public BeamNode {
 public:
  CtcPrefixSearch(const Options& options, NodeBuilder& build) {
    const Alphabet alphabet = read_ctc_alphabet(options, build);
    configure(options, build, alphabet, make_ctc_scorer(options, build, alphabet), 0);
    declare_search_outputs(build, alphabet.labels(), search_);
  }

 private:
  // A label for each frame, and the end.
  int64_t max_steps(int64_t source_length, int64_t /*prompt_length*/) const override { return source_length + 1; }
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
      if (std::isnan(hypothesis.score)) {
        throw Error("a model of the search gave the score nan");
      }
    }
    return search_outputs(lists, {}, logits.layout);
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
