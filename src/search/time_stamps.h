#pragma once

#include <memory>

#include "search/hypotheses.h"
#include "search/scorer.h"

namespace rtrain {

// The option `time_stamps`, for a decoder that puts a stamp before and after each segment of its text, as Whisper does
// (Radford et al., 2022). The last labels of its vocabulary are the stamps, one for each frame of the encoder.
class TimeStamps {
 public:
  TimeStamps(const Options& options, const Alphabet& alphabet);

  // The label of a prompt that asks for no stamps.
  int32_t off_label() const { return off_label_; }
  // The same model, which gives only stamps in pairs and in order whenever the search's frames are read.
  std::unique_ptr<Scorer> constrain(std::unique_ptr<Scorer> decoder) const;
  // Takes the stamps out of the labels. A segment without a closing stamp lasts to the end of the `frames`.
  void turn_into_spans(Hypothesis& hypothesis, int64_t frames, double confidence) const;

 private:
  class Constrained;
  class ConstrainedScoring;

  int32_t first_label_;
  int32_t off_label_;
  int64_t end_label_;
  int64_t latest_start_;
};

}  // namespace rtrain
