#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/host_device.h"
#include "kernels/matrix.h"

// The tasks of CTC prefix scores on a GPU. See search/ctc_scoring.h.
namespace rtrain::kernels {

// A frame's log-probabilities are raised to this, which keeps products of probabilities from becoming denormal.
constexpr double kLeastCtcLogProb = -300;

// The logits of all sources, and how the labels of a search relate to them.
struct CtcFrames {
  Matrix logits;
  // The log-sum-exp of each frame.
  const double* log_sums = nullptr;
  // The first frame of each source, and the end of the last.
  const int64_t* offsets = nullptr;
  int64_t longest = 0;
  // The column of the logits for each label. The blank's stands for the end.
  const int64_t* columns = nullptr;
  int64_t labels = 0;
  int64_t blank = 0;
  // A label that CTC never gives, or -1.
  int64_t impossible_label = -1;

  // What is kept of a hypothesis is a row of doubles. It starts with the log-probability of all label sequences that
  // start with the hypothesis. Then follow, for each number of frames from 0 on, that of the paths that spell it: from
  // the first of these places on those that end in a blank, and from the second on all.
  RTRAIN_HOST_DEVICE int64_t ends_in_blank() const { return 1; }
  RTRAIN_HOST_DEVICE int64_t ends_in_any() const { return longest + 2; }
  RTRAIN_HOST_DEVICE int64_t prefix_size() const { return 2 * longest + 3; }
};

struct CtcHypothesis {
  // Among the kept rows.
  int64_t row = 0;
  int64_t source = 0;
  // That of its last label, or the blank if it is empty.
  int64_t last_column = 0;
  // For CtcExtendTask: the label to append, or -1 for none.
  int64_t label = -1;
};

// What each label would add to the score of each hypothesis.
struct CtcScoresTask {
  static constexpr std::string_view kName = "CTC prefix scores";
  // The hypotheses of a group have one source, and read its logits together.
  static constexpr int kLargestGroup = 8;

  CtcFrames frames;
  const double* prefixes = nullptr;
  const CtcHypothesis* hypotheses = nullptr;
  // The first hypothesis of each group, and the end of the last.
  const int64_t* group_offsets = nullptr;
  int64_t groups = 0;
  // [hypotheses, labels]
  float* scores = nullptr;
};

// Writes a new row for each hypothesis, with its label appended.
struct CtcExtendTask {
  static constexpr std::string_view kName = "CTC prefix extension";

  CtcFrames frames;
  // If null, the new rows are those of empty hypotheses.
  const double* prefixes = nullptr;
  const CtcHypothesis* hypotheses = nullptr;
  int64_t count = 0;
  double* extended = nullptr;
};

}  // namespace rtrain::kernels
