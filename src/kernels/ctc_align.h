#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include "kernels/host_device.h"

namespace rtrain::kernels {

// The likeliest CTC path through each of some targets (Viterbi). The labels of a target are its odd states, with a
// blank before, between and after them.
struct CtcAlignTask {
  static constexpr std::string_view kName = "ctc_align";

  // [rows, classes]
  const float* log_probs;
  int64_t classes;
  int64_t blank;
  const int64_t* labels;
  // For each target, its first row of `log_probs`. Several may have the same.
  const int64_t* first_rows;
  // Where each target starts in the labels, in the paths and in `moves`, and one more entry for the end.
  const int64_t* target_offsets;
  const int64_t* path_offsets;
  const int64_t* move_offsets;
  int64_t targets;
  int64_t longest_target;
  // Whether a path may end before the end of its target.
  bool may_stop_early;
  // Work space: two scores for each state, and for each frame and state how many states back the best path comes from.
  double* scores;
  uint8_t* moves;
  // A class for each frame; all blanks where there is no path.
  int64_t* paths;
  // [targets]; -inf where there is no path.
  float* path_scores;
};

// One target of that task. The states of a frame can be done at once.
class CtcAligner {
 public:
  static constexpr double kNoPath = -std::numeric_limits<double>::infinity();

  RTRAIN_HOST_DEVICE CtcAligner(const CtcAlignTask& task, int64_t index)
      : task_(task),
        index_(index),
        frames_(task.path_offsets[index + 1] - task.path_offsets[index]),
        states_(2 * (task.target_offsets[index + 1] - task.target_offsets[index]) + 1),
        log_probs_(task.log_probs + task.first_rows[index] * task.classes),
        labels_(task.labels + task.target_offsets[index]),
        scores_(task.scores + 2 * (2 * task.target_offsets[index] + index)),
        moves_(task.moves + task.move_offsets[index]) {}

  RTRAIN_HOST_DEVICE int64_t frames() const { return frames_; }
  RTRAIN_HOST_DEVICE int64_t states() const { return states_; }

  // Of equal paths, the one that reached the state first wins.
  RTRAIN_HOST_DEVICE void advance(int64_t frame, int64_t state) const {
    double best = score_before(frame, state);
    uint8_t move = 0;
    // The blank between two labels may be left out if they differ.
    const uint8_t longest_move = state >= 2 && class_of(state) != class_of(state - 2) ? 2 : state >= 1 ? 1 : 0;
    for (uint8_t other = 1; other <= longest_move; ++other) {
      if (const double score = score_before(frame, state - other); score > best) {
        best = score;
        move = other;
      }
    }
    moves_[frame * states_ + state] = move;
    scores_[frame % 2 * states_ + state] = best + log_probs_[frame * task_.classes + class_of(state)];
  }

  // After the last frame.
  RTRAIN_HOST_DEVICE void trace_back() const {
    int64_t state = task_.may_stop_early || states_ == 1 ? 0 : states_ - 2;
    for (int64_t other = state + 1; other < states_; ++other) {
      state = score_before(frames_, other) > score_before(frames_, state) ? other : state;
    }
    const double score = score_before(frames_, state);
    task_.path_scores[index_] = static_cast<float>(score);
    for (int64_t frame = frames_ - 1; frame >= 0; --frame) {
      task_.paths[task_.path_offsets[index_] + frame] = score > kNoPath ? class_of(state) : task_.blank;
      state -= moves_[frame * states_ + state];
    }
  }

 private:
  RTRAIN_HOST_DEVICE int64_t class_of(int64_t state) const { return state % 2 == 0 ? task_.blank : labels_[state / 2]; }
  RTRAIN_HOST_DEVICE double score_before(int64_t frame, int64_t state) const {
    return frame > 0 ? scores_[(frame - 1) % 2 * states_ + state] : state == 0 ? 0 : kNoPath;
  }

  const CtcAlignTask& task_;
  int64_t index_, frames_, states_;
  const float* log_probs_;
  const int64_t* labels_;
  double* scores_;
  uint8_t* moves_;
};

}  // namespace rtrain::kernels
