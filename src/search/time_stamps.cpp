#include "search/time_stamps.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include <algorithm>

#include "ops/transfer.h"
#include "search/labels.h"
#include "search/nodes.h"

namespace rtrain {

class TimeStamps::ConstrainedScoring final : public Scoring {
 public:
  ConstrainedScoring(const TimeStamps& stamps, std::unique_ptr<Scoring> decoder, int64_t sources)
      : stamps_(stamps), decoder_(std::move(decoder)), states_(sources, {Place::start, stamps.first_label_}) {}

  LabelScores scores(const std::vector<int64_t>& hypotheses) override {
    const at::Tensor given = decoder_->scores(hypotheses).values;
    const int64_t first_stamp = stamps_.first_label_;
    // For each row, the first label below the stamps that it may give, and its range of stamps.
    std::vector<int64_t> bounds;
    for (const int64_t hypothesis : hypotheses) {
      const auto [place, stamp] = states_[hypothesis];
      bounds.push_back(place == Place::start ? first_stamp : place == Place::closed ? stamps_.end_label_ : 0);
      bounds.push_back(place == Place::opened ? given.size(1) : place == Place::text ? stamp + 1 : stamp);
      bounds.push_back(place == Place::start ? first_stamp + stamps_.latest_start_ : given.size(1));
    }
    const std::vector<at::Tensor> bound = to_device(std::move(bounds), given.device()).view({-1, 3}).split(1, 1);
    const at::Tensor label = at::arange(given.size(1), bound[0].options());
    const at::Tensor is_stamp = label >= first_stamp;
    const at::Tensor allowed = ((label >= bound[1]) & (label <= bound[2])).where(is_stamp, label >= bound[0]);
    const at::Tensor logits = given.to(at::kFloat).where(allowed & (label != stamps_.off_label_), kImpossible);
    // The time is spread over many stamps, so they are weighed against the text all together.
    const at::Tensor stamp_is_due =
        logits.slice(1, first_stamp).logsumexp(1, true) > logits.slice(1, 0, first_stamp).amax(1, true);
    return {logits.masked_fill(stamp_is_due & is_stamp.logical_not(), kImpossible), true};
  }

  void extend(const Extensions& next) override {
    decoder_->extend(next);
    std::vector<State> states;
    for (int64_t i = 0; i < next.size(); ++i) {
      State& state = states.emplace_back(states_[next.parents[i]]);
      if (next.labels[i] >= stamps_.first_label_) {
        state = {state.place == Place::text ? Place::closed : Place::opened, next.labels[i]};
      } else if (next.labels[i] != Extensions::kNoLabel) {
        state.place = Place::text;
      }
    }
    states_ = std::move(states);
  }

  void append(const LabelSequences& labels) override { decoder_->append(labels); }

 private:
  // What a hypothesis ends in: nothing, a segment's first stamp, its text, or its second stamp.
  enum class Place { start, opened, text, closed };
  struct State {
    Place place;
    int64_t last_stamp;
  };

  const TimeStamps& stamps_;
  std::unique_ptr<Scoring> decoder_;
  std::vector<State> states_;
};

class TimeStamps::Constrained final : public Scorer {
 public:
  Constrained(const TimeStamps& stamps, std::unique_ptr<Scorer> decoder)
      : stamps_(stamps), decoder_(std::move(decoder)) {}

  bool has_input() const override { return decoder_->has_input(); }
  std::unique_ptr<Scoring> start(const Sources& sources, Context& context) const override {
    std::unique_ptr<Scoring> scoring = decoder_->start(sources, context);
    if (!frames_are_read(context)) {
      return scoring;
    }
    return std::make_unique<ConstrainedScoring>(stamps_, std::move(scoring), sources.count);
  }

 private:
  TimeStamps stamps_;
  std::unique_ptr<Scorer> decoder_;
};

TimeStamps::TimeStamps(const Options& options, const Alphabet& alphabet)
    : first_label_(int32_t(read_label(options.at("first_label"), alphabet.size))),
      off_label_(int32_t(read_label(options.at("off_label"), first_label_))),
      end_label_(alphabet.end.value()),
      latest_start_(options.at_least("latest_start", 0, 50)) {
  if (end_label_ >= first_label_) {
    throw options.error("first_label", "all labels from here on are stamps, but the end label is {}", end_label_);
  }
}

std::unique_ptr<Scorer> TimeStamps::constrain(std::unique_ptr<Scorer> decoder) const {
  return std::make_unique<Constrained>(*this, std::move(decoder));
}

void TimeStamps::turn_into_spans(Hypothesis& hypothesis, int64_t frames, double confidence) const {
  std::vector<int32_t> text;
  int64_t begin = 0;
  for (const int32_t label : hypothesis.labels) {
    if (label < first_label_) {
      text.push_back(label);
      continue;
    }
    const int64_t frame = std::min<int64_t>(label - first_label_, frames);
    hypothesis.spans.resize(text.size(), {begin, frame, float(confidence)});
    begin = frame;
  }
  hypothesis.spans.resize(text.size(), {begin, frames, float(confidence)});
  hypothesis.labels = std::move(text);
}

}  // namespace rtrain
