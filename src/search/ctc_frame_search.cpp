#include "search/ctc_frame_search.h"

#include <algorithm>
#include <unordered_map>

namespace rtrain {
namespace {

// A prefix, or one with another label, and the log-probability of its alignments by how they end.
struct CtcEntry {
  int64_t prefix;
  int64_t label = Extensions::kNoLabel;
  double in_blank = kImpossible;
  double in_label = kImpossible;
  // Of the scorers, until the entries are ranked.
  double score = 0;

  double total() const { return log_add(in_blank, in_label); }
};

// The beam after one more frame, best first.
std::vector<CtcEntry> beam_after(std::span<const float> frame, int32_t blank, const std::vector<CtcEntry>& beam,
                                 const Prefixes& prefixes, const FrameBeamOptions& options) {
  std::vector<CtcEntry> next;
  std::unordered_map<uint64_t, size_t> places;
  for (const CtcEntry& entry : beam) {
    const int64_t last = prefixes.last_label(entry.prefix);
    places.emplace(prefixes.key(entry.prefix), next.size());
    next.push_back({.prefix = entry.prefix,
                    .in_blank = entry.total() + frame[blank],
                    .in_label = last >= 0 ? entry.in_label + frame[last] : kImpossible,
                    .score = prefixes.score(entry.prefix)});
  }
  // Twice the beam, since the scorers may prefer other labels.
  std::vector<int32_t> labels;
  find_likely_labels(frame, blank, kImpossible, 2 * options.size, labels);
  for (const CtcEntry& entry : beam) {
    const double total = entry.total();
    for (const int32_t label : labels) {
      // The last label can only start anew after a blank.
      const double reached = (label == prefixes.last_label(entry.prefix) ? entry.in_blank : total) + frame[label];
      if (const auto found = places.find(key_with(prefixes.key(entry.prefix), label)); found != places.end()) {
        next[found->second].in_label = log_add(next[found->second].in_label, reached);
      } else {
        next.push_back({entry.prefix, label, kImpossible, reached, prefixes.score_with(entry.prefix, label)});
      }
    }
  }
  for (CtcEntry& entry : next) {
    entry.score = entry.total() == kImpossible ? kImpossible : entry.score + options.weight * entry.total();
  }
  const auto kept = next.begin() + std::min(options.size, std::ssize(next));
  std::ranges::partial_sort(next, kept, std::greater(), &CtcEntry::score);
  const double least = next.front().score - options.threshold;
  next.erase(std::find_if(next.begin() + 1, kept,
                          [&](const CtcEntry& entry) { return entry.score < least || entry.score == kImpossible; }),
             next.end());
  return next;
}

}  // namespace

FrameBeamOptions FrameBeamOptions::read(const Options& options, double default_threshold) {
  const double weight = weight_option(options);
  if (weight < 0) {
    throw options.error("weight", "a negative weight would favour what the model finds impossible; use 0 or more");
  }
  return {options.at_least("beam_size", 1, 12),
          options.find("beam_threshold") ? options.between("beam_threshold", 0, 1e9) : default_threshold, weight};
}

std::vector<NBestList> ctc_frame_search(const std::vector<FrameScores>& sources, Prefixes& prefixes,
                                        const FrameBeamOptions& options) {
  std::vector<NBestList> lists(sources.size());
  std::vector<std::vector<CtcEntry>> beams(sources.size());
  for (int64_t source = 0; source < std::ssize(sources); ++source) {
    beams[source] = {{.prefix = source, .in_blank = 0}};
  }
  for (int64_t frame = 0; prefixes.size() > 0; ++frame) {
    Extensions next;
    for (size_t source = 0; source < sources.size(); ++source) {
      const FrameScores& scores = sources[source];
      if (frame < scores.frames()) {
        beams[source] = beam_after(scores[frame], scores.blank, beams[source], prefixes, options);
        for (CtcEntry& entry : beams[source]) {
          entry.prefix = next.add(entry.prefix, entry.label);
        }
        continue;
      }
      for (const CtcEntry& entry : std::exchange(beams[source], {})) {
        lists[source].push_back(prefixes.finished(entry.prefix, scores.blank));
        lists[source].back().score = entry.total();
      }
    }
    prefixes.extend(next);
  }
  return lists;
}

}  // namespace rtrain
