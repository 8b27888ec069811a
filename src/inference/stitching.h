#pragma once

#include "inference/timed_output.h"

namespace rtrain {

// Joins the hypotheses of overlapping windows into that of the whole recording. The windows come one after the other,
// since each starts just before the pause at which the last one was cut. Times are frames of the output.
class Stitching {
 public:
  explicit Stitching(const TimedOutput& output) : output_(output) {}

  // Where the next window starts, and for an alignment the first label of the target that lies in it.
  int64_t next_frame() const { return start_; }
  int64_t next_label() const { return first_label_; }

  // That of the next window, which has so many frames.
  void add(Hypothesis hypothesis, int64_t frames, bool is_last);
  const Hypothesis& whole() const { return whole_; }

 private:
  // What is kept or dropped as one: a word, or in a script without spaces a label.
  struct Piece {
    WordOfLabels word;
    bool starts_word;
    int64_t begin, end;

    int64_t middle() const { return (begin + end) / 2; }
  };

  std::vector<Piece> pieces_of(const Hypothesis& hypothesis, int64_t longest) const;
  // Both drop the pieces after the cut, and give its frame.
  int64_t cut_in_pause(std::vector<Piece>& pieces, int64_t frames) const;
  int64_t cut_after_segment(std::vector<Piece>& pieces, int64_t frames) const;
  void append(const Hypothesis& hypothesis, int64_t first, int64_t end);
  void append_word(const Hypothesis& hypothesis, const Piece& piece);

  const TimedOutput& output_;
  Hypothesis whole_;
  int64_t start_ = 0;
  int64_t first_label_ = 0;
  // All before this frame is settled.
  int64_t cut_ = 0;
};

}  // namespace rtrain
