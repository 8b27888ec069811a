#include "search/beam.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace rtrain {
namespace {

// Every label that has entered a beam, each with a pointer back to the one before it. A hypothesis is the index of its
// last label, so a step copies no labels.
class BackPointers {
 public:
  static constexpr int64_t kEmpty = -1;

  explicit BackPointers(size_t num_parts) : num_parts_(num_parts) {}

  int64_t add(int64_t previous, const Choices& choices, int64_t choice) {
    links_.push_back({previous, choices.label(choice)});
    for (const double part : choices.parts(choice).first(num_parts_)) {
      parts_.push_back(part);
    }
    return std::ssize(links_) - 1;
  }

  // The labels up to `last`, without the end label, and the sums of their parts.
  Hypothesis trace(int64_t last, double score, std::optional<int64_t> end) const {
    Hypothesis hypothesis{score, {}, std::vector<double>(num_parts_)};
    for (int64_t index = last; index != kEmpty; index = links_[index].previous) {
      if (links_[index].label != end) {
        hypothesis.labels.push_back(links_[index].label);
      }
      for (size_t part = 0; part < num_parts_; ++part) {
        hypothesis.parts[part] += parts_[index * num_parts_ + part];
      }
    }
    std::ranges::reverse(hypothesis.labels);
    return hypothesis;
  }

 private:
  struct Link {
    int64_t previous;
    int32_t label;
  };

  size_t num_parts_;
  std::vector<Link> links_;
  // For each link, what each scorer gave its label.
  std::vector<double> parts_;
};

struct BeamEntry {
  // The sum of its labels' scores, and that sum after length normalization.
  double sum = 0;
  double score = 0;
  int64_t last_link = BackPointers::kEmpty;
  bool has_ended = false;
  // Until it ends: its number among the scorers' hypotheses.
  int64_t hypothesis = 0;
};

struct Beam {
  int64_t source;
  int64_t steps_taken;
  // Best first.
  std::vector<BeamEntry> entries;
};

// An entry that has ended, or one that goes on with a chosen label. Better ones are less.
struct BeamCandidate {
  double score;
  int64_t parent;
  // Both are unused if the parent has ended.
  int32_t label;
  int64_t choice;

  bool operator<(const BeamCandidate& other) const {
    return std::tie(other.score, parent, label) < std::tie(score, other.parent, other.label);
  }
};

// The scorers' hypotheses are the entries of the active beams that have not ended, and then one for each waiting
// source.
class BeamSearcher {
 public:
  BeamSearcher(ScorerSet::Run& run, const Lengths& max_steps, const BeamOptions& options)
      : run_(run),
        max_steps_(max_steps),
        options_(options),
        back_pointers_(options.num_parts),
        lists_(max_steps.size()) {}

  std::vector<NBestList> search() {
    for (start_waiting_sources(); !beams_.empty(); start_waiting_sources()) {
      step();
    }
    return std::move(lists_);
  }

 private:
  int64_t num_waiting() const { return std::ssize(max_steps_) - first_waiting_source_; }

  void start_waiting_sources() {
    while (num_waiting() > 0 && std::ssize(beams_) < options_.max_active_sources) {
      Beam beam{first_waiting_source_++, 0, {{.hypothesis = first_waiting_hypothesis_++}}};
      if (max_steps_[beam.source] == 0) {
        write_list(beam);
      } else {
        beams_.push_back(std::move(beam));
      }
    }
  }

  void step() {
    scored_.clear();
    for (const Beam& beam : beams_) {
      for (const BeamEntry& entry : beam.entries) {
        if (!entry.has_ended) {
          scored_.push_back(entry.hypothesis);
        }
      }
    }
    const auto [choices, choices_per_entry] = best_labels();

    next_.clear();
    int64_t first_choice = 0;
    for (Beam& beam : beams_) {
      ++beam.steps_taken;
      first_choice = find_candidates(beam, choices, first_choice, choices_per_entry);
      take_candidates(beam, choices);
      if (std::ranges::all_of(beam.entries, &BeamEntry::has_ended)) {
        write_list(beam);
        beam.entries.clear();
      }
    }
    std::erase_if(beams_, [](const Beam& beam) { return beam.entries.empty(); });

    const int64_t num_active = next_.size();
    for (int64_t i = 0; i < num_waiting(); ++i) {
      next_.add(first_waiting_hypothesis_ + i, Extensions::kNoLabel);
    }
    first_waiting_hypothesis_ = num_active;
    if (next_.size() > 0) {
      run_.extend(next_);
    }
  }

  // Only as many labels of one entry as the beam is wide can enter it. Also gives that number.
  std::pair<Choices, int64_t> best_labels() {
    const StepScores scores = run_.scores(scored_);
    const int64_t k = std::min(options_.size, scores.num_labels());
    return {scores.best(k), k};
  }

  // Leaves the best candidates in `candidates_`, best first. Gives the first choice of the next beam.
  int64_t find_candidates(const Beam& beam, const Choices& choices, int64_t choice, int64_t choices_per_entry) {
    const double divisor = std::pow(double(beam.steps_taken), options_.length_exponent);
    candidates_.clear();
    for (int64_t parent = 0; parent < std::ssize(beam.entries); ++parent) {
      const BeamEntry& entry = beam.entries[parent];
      if (entry.has_ended) {
        candidates_.push_back({entry.score, parent, 0, 0});
        continue;
      }
      for (const int64_t end = choice + choices_per_entry; choice < end; ++choice) {
        if (const double added = choices.score(choice); added != kImpossible) {
          candidates_.push_back({(entry.sum + added) / divisor, parent, choices.label(choice), choice});
        }
      }
    }
    if (candidates_.empty()) {
      throw Error("the models of the search find every label impossible");
    }
    const auto kept = candidates_.begin() + std::min(options_.size, std::ssize(candidates_));
    std::partial_sort(candidates_.begin(), kept, candidates_.end());
    candidates_.erase(kept, candidates_.end());
    return choice;
  }

  // Makes the candidates the beam's entries, and adds those that go on to `next_`.
  void take_candidates(Beam& beam, const Choices& choices) {
    new_entries_.clear();
    for (const BeamCandidate& candidate : candidates_) {
      BeamEntry& entry = new_entries_.emplace_back(beam.entries[candidate.parent]);
      if (entry.has_ended) {
        continue;
      }
      entry.sum += choices.score(candidate.choice);
      entry.score = candidate.score;
      entry.last_link = back_pointers_.add(entry.last_link, choices, candidate.choice);
      entry.has_ended = candidate.label == options_.end || beam.steps_taken == max_steps_[beam.source];
      if (!entry.has_ended) {
        entry.hypothesis = next_.add(entry.hypothesis, candidate.label);
      }
    }
    beam.entries.swap(new_entries_);
  }

  void write_list(const Beam& beam) {
    for (const BeamEntry& entry : beam.entries) {
      lists_[beam.source].push_back(back_pointers_.trace(entry.last_link, entry.score, options_.end));
    }
  }

  ScorerSet::Run& run_;
  const Lengths& max_steps_;
  const BeamOptions& options_;
  BackPointers back_pointers_;
  std::vector<NBestList> lists_;
  // Of the active sources, in order.
  std::vector<Beam> beams_;
  int64_t first_waiting_source_ = 0;
  int64_t first_waiting_hypothesis_ = 0;

  // The working memory of a step, kept to save allocations.
  std::vector<int64_t> scored_;
  std::vector<BeamCandidate> candidates_;
  std::vector<BeamEntry> new_entries_;
  Extensions next_;
};

}  // namespace

BeamOptions BeamOptions::read(const Options& options, const Alphabet& alphabet, const ScorerSet& scorers,
                              double default_exponent) {
  return {.size = options.at_least("beam_size", 1, 12),
          .end = alphabet.end,
          .length_exponent = options.between("length_normalization_exponent", -10, 10, default_exponent),
          .num_parts = scorers.parts().size(),
          .max_active_sources = options.at_least("max_active_seqs", 1, BeamOptions().max_active_sources)};
}

std::vector<NBestList> beam_search(ScorerSet::Run& run, const Lengths& max_steps, const BeamOptions& options) {
  return BeamSearcher(run, max_steps, options).search();
}

}  // namespace rtrain
