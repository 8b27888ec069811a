#include <ATen/core/grad_mode.h>

#include <cmath>

#include "search/beam.h"
#include "search/labels.h"
#include "search/nodes.h"
#include "search/prompt.h"
#include "search/time_stamps.h"

namespace rtrain {
namespace {

// Its inputs are those of its own model (an encoder's output), of its other scorers, and of its prompt.
class BeamSearch final : public Node {
 public:
  BeamSearch(const Options& options, NodeBuilder& build) {
    Alphabet alphabet = read_decoder_alphabet(options, build);
    alphabet.end = label_unless_null(options, "eos_label", alphabet.size, alphabet.eos_label);
    std::unique_ptr<Scorer> decoder = make_decoder_scorer(options, build, alphabet);
    has_encoder_ = decoder->has_input();
    if (const std::optional<Setting> stamps = options.find("time_stamps")) {
      if (!has_encoder_ || !alphabet.end) {
        throw stamps->error("needs a decoder with an encoder and an end label");
      }
      decoder = time_stamps_.emplace(stamps->options(), alphabet).constrain(std::move(decoder));
      search_.frames = Spec::Search::Frames::of_segments;
    }
    scorers_.add_model(options, std::move(decoder));
    scorers_.add_scorers(options, build, alphabet);
    search_.parts = scorers_.parts();
    beam_ = BeamOptions::read(options, alphabet, scorers_, /*default_exponent=*/1);
    prompt_ = Prompt(options, build, alphabet);
    if (!prompt_.has_input() && !has_encoder_) {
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

  Outputs forward(const Inputs& inputs, Context& context) const override {
    const at::NoGradGuard no_gradients;
    const LayoutPtr& sources = inputs[0].layout;
    const bool is_stamped = time_stamps_ && frames_are_read(context);
    LabelSequences prompts = prompt_.read(inputs);
    Lengths limits(sources->size());
    for (size_t i = 0; i < limits.size(); ++i) {
      if (is_stamped) {
        std::erase(prompts[i], time_stamps_->off_label());
      }
      limits[i] = max_steps(sources->lengths()[i], std::ssize(prompts[i]));
    }
    ScorerSet::Run run = scorers_.start(*sources, inputs, context);
    run.append(prompts);
    std::vector<NBestList> lists = beam_search(run, limits, beam_);
    for (size_t i = 0; i < lists.size(); ++i) {
      for (Hypothesis& hypothesis : lists[i]) {
        // The end takes a step too.
        const double steps = double(hypothesis.labels.size()) + 1;
        hypothesis.cut = std::ssize(hypothesis.labels) == limits[i];
        // A model may give a stamp that it was not asked for, and that is no text either.
        if (time_stamps_) {
          const double mean_log_prob = hypothesis.score * std::pow(steps, beam_.length_exponent - 1);
          time_stamps_->turn_into_spans(hypothesis, sources->lengths()[i], std::min(std::exp(mean_log_prob), 1.0));
        }
      }
    }
    return search_outputs(lists, search_, sources);
  }

 private:
  // `source_length` is that of the first input.
  int64_t max_steps(int64_t source_length, int64_t prompt_length) const {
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

  ScorerSet scorers_;
  Prompt prompt_;
  BeamOptions beam_;
  Spec::Search search_;
  std::optional<TimeStamps> time_stamps_;
  bool has_encoder_ = false;
  Formula limit_;
  std::string limit_location_;
};

}  // namespace

void register_beam_search(Registry& registry) { registry.add<NodeClass>("beam_search", maker_of<BeamSearch>()); }

}  // namespace rtrain
