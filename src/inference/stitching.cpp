#include "inference/stitching.h"

#include <algorithm>

namespace rtrain {
namespace {

// A word is taken from a window in which it has at least this much context on each side.
int64_t margin_of(int64_t frames) { return frames / 10; }

}  // namespace

void Stitching::add(Hypothesis hypothesis, int64_t frames, bool is_last) {
  for (LabelSpan& span : hypothesis.spans) {
    span.begin += start_;
    span.end += start_;
  }
  // An alignment knows which of its labels are settled; a search must go by their times.
  const int64_t settled = output_.target_key() ? std::ssize(whole_.labels) - first_label_ : 0;
  std::vector<Piece> pieces = pieces_of(hypothesis, output_.has_segments() ? frames : margin_of(frames));
  std::erase_if(pieces, [&](const Piece& piece) {
    return output_.target_key() ? piece.word.end <= settled : piece.middle() < cut_;
  });
  const int64_t cut = is_last                  ? start_ + frames
                      : output_.has_segments() ? cut_after_segment(pieces, frames)
                                               : cut_in_pause(pieces, frames);
  if (output_.target_key()) {
    append(hypothesis, settled,
           std::ranges::lower_bound(hypothesis.spans, cut, {}, &LabelSpan::begin) - hypothesis.spans.begin());
  } else {
    for (const Piece& piece : pieces) {
      append_word(hypothesis, piece);
    }
  }

  const double share = double(cut - cut_) / double(std::max<int64_t>(frames, 1));
  whole_.score += share * hypothesis.score;
  whole_.parts.resize(hypothesis.parts.size());
  for (size_t i = 0; i < hypothesis.parts.size(); ++i) {
    whole_.parts[i] += share * hypothesis.parts[i];
  }
  whole_.cut = whole_.cut || hypothesis.cut;
  cut_ = cut;
  start_ = output_.has_segments() ? cut : cut - margin_of(frames);
  first_label_ = std::ranges::lower_bound(whole_.spans, start_, {}, &LabelSpan::begin) - whole_.spans.begin();
}

std::vector<Stitching::Piece> Stitching::pieces_of(const Hypothesis& hypothesis, int64_t longest) const {
  const std::vector<LabelSpan>& spans = hypothesis.spans;
  std::vector<Piece> pieces;
  for (const WordOfLabels& word : output_.words_of(hypothesis)) {
    if (output_.has_own_words() || spans[word.end - 1].end - spans[word.first].begin <= longest) {
      pieces.push_back({word, true, spans[word.first].begin, spans[word.end - 1].end});
      continue;
    }
    for (int64_t label = word.first; label < word.end; ++label) {
      pieces.push_back({{"", label, label + 1}, label == word.first, spans[label].begin, spans[label].end});
    }
  }
  // A label that holds several words is taken once.
  const auto shares_label = [](const Piece& a, const Piece& b) { return b.word.end == a.word.end; };
  pieces.erase(std::unique(pieces.begin(), pieces.end(), shares_label), pieces.end());
  return pieces;
}

int64_t Stitching::cut_in_pause(std::vector<Piece>& pieces, int64_t frames) const {
  const int64_t latest = start_ + frames - margin_of(frames), earliest = latest - 2 * margin_of(frames);
  int64_t cut = latest, longest = -1;
  for (size_t i = 0; i <= pieces.size(); ++i) {
    const int64_t begin = std::max(i > 0 ? pieces[i - 1].end : 0, earliest);
    const int64_t end = std::min(i < pieces.size() ? pieces[i].begin : latest, latest);
    if (end - begin > longest) {
      longest = end - begin;
      cut = (begin + end) / 2;
    }
  }
  std::erase_if(pieces, [&](const Piece& piece) { return piece.middle() >= cut; });
  return cut;
}

int64_t Stitching::cut_after_segment(std::vector<Piece>& pieces, int64_t frames) const {
  // A segment that reaches the end of the window may be cut off, so the next window starts with it.
  const int64_t least = frames / 30;
  const auto open =
      std::ranges::find_if(pieces, [&](const Piece& piece) { return piece.end > start_ + frames - least; });
  const int64_t cut = open != pieces.begin() ? std::prev(open)->end : open != pieces.end() ? open->begin : start_;
  if (cut <= start_ + least) {
    return start_ + frames;
  }
  pieces.erase(open, pieces.end());
  return cut;
}

void Stitching::append(const Hypothesis& hypothesis, int64_t first, int64_t end) {
  for (int64_t i = first; i < end; ++i) {
    LabelSpan span = hypothesis.spans[i];
    // Two windows may disagree by a few frames, and a path needs a blank between equal labels.
    if (output_.is_alignment() && !whole_.spans.empty()) {
      span.begin =
          std::max(span.begin, whole_.spans.back().end + (whole_.labels.back() == hypothesis.labels[i] ? 1 : 0));
      span.end = std::max(span.end, span.begin + 1);
    }
    whole_.labels.push_back(hypothesis.labels[i]);
    whole_.spans.push_back(span);
  }
}

void Stitching::append_word(const Hypothesis& hypothesis, const Piece& piece) {
  const std::optional<int32_t> separator = output_.vocabulary().word_separator();
  if (piece.starts_word && separator && !whole_.labels.empty()) {
    const int64_t frame = whole_.spans.back().end;
    append({.labels = {*separator}, .parts = {}, .spans = {{frame, frame}}}, 0, 1);
  }
  append(hypothesis, piece.word.first, piece.word.end);
  if (output_.has_own_words()) {
    whole_.words.push_back({piece.word.text, std::ssize(whole_.labels)});
  }
}

}  // namespace rtrain
