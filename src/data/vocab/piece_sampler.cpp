#include "data/vocab/piece_sampler.h"

#include <sentencepiece_processor.h>

#include <algorithm>
#include <cmath>
#include <queue>
#include <span>

#include "base/error.h"
#include "base/text.h"

namespace rtrain::vocab {
namespace {

// How far below the worst piece the library scores an unknown character.
constexpr double kUnknownPenalty = 10;

double log_sum_exp(std::span<const double> logits) {
  const double greatest = std::ranges::max(logits);
  double sum = 0;
  for (const double logit : logits) {
    sum += std::exp(logit - greatest);
  }
  return greatest + std::log(sum);
}

size_t draw_index(std::span<const double> logits, Rng& rng) {
  const double total = log_sum_exp(logits);
  double rest = rng.uniform();
  for (size_t i = 0; i + 1 < logits.size(); ++i) {
    rest -= std::exp(logits[i] - total);
    if (rest < 0) {
      return i;
    }
  }
  return logits.size() - 1;
}

std::string_view spanning(std::string_view first, std::string_view last) { return {first.begin(), last.end()}; }

}  // namespace

PieceSampler::PieceSampler(const sentencepiece::SentencePieceProcessor& model, double alpha, int64_t nbest_size)
    : model_(model), alpha_(alpha), nbest_size_(nbest_size) {
  // The library tells a model's type only by what it refuses to do.
  std::vector<std::vector<int>> nbest;
  std::vector<int> ids;
  is_unigram_ = model.NBestEncode("a", 2, &nbest).ok();
  if (!is_unigram_ && !model.SampleEncode("a", -1, 0.1F, &ids).ok()) {
    throw InputError("only unigram and BPE models can be sampled from");
  }
  for (int32_t id = 0; id < model.GetPieceSize(); ++id) {
    const std::string& text = model.IdToPiece(id);
    const double score = model.GetScore(id);
    if (model.IsByte(id)) {
      byte_ids_.push_back(id);
    } else if (!model.IsControl(id) && !model.IsUnknown(id) && !model.IsUnused(id)) {
      pieces_.try_emplace(text, Piece{id, score});
      longest_piece_ = std::max(longest_piece_, text.size());
      unknown_score_ = std::min(unknown_score_, score - kUnknownPenalty);
      // Learnt pieces score below zero, and the first of a BPE model -0.
      if (score == 0 && !std::signbit(score) && !text.empty()) {
        symbols_.push_back(text);
      }
    }
  }
  std::ranges::sort(symbols_, std::greater(), [](const std::string& symbol) { return symbol.size(); });
}

std::vector<int32_t> PieceSampler::sample(std::string_view text, Rng& rng) const {
  if (is_unigram_ && nbest_size_ > 0) {
    return sample_nbest(text, rng);
  }
  const std::string normalized = model_.Normalize(text);
  return ids_of(is_unigram_ ? sample_lattice(split_into_units(normalized), rng)
                            : sample_merges(split_into_units(normalized), rng));
}

std::vector<PieceSampler::Unit> PieceSampler::split_into_units(std::string_view normalized) const {
  std::vector<Unit> units;
  for (const std::string_view character : split_code_points(normalized)) {
    if (!units.empty() && character.begin() < units.back().text.end()) {
      continue;
    }
    const std::string_view rest = spanning(character, normalized);
    const auto symbol = std::ranges::find_if(symbols_, [&](const std::string& text) { return rest.starts_with(text); });
    units.push_back(symbol == symbols_.end() ? Unit{character, false} : Unit{rest.substr(0, symbol->size()), true});
  }
  return units;
}

const PieceSampler::Piece* PieceSampler::spelled_by(const Unit& first, const Unit& last) const {
  if (&first != &last && (first.is_symbol || last.is_symbol)) {
    return nullptr;
  }
  const auto found = pieces_.find(spanning(first.text, last.text));
  return found == pieces_.end() ? nullptr : &found->second;
}

std::vector<int32_t> PieceSampler::sample_nbest(std::string_view text, Rng& rng) const {
  const std::vector<std::vector<int>> nbest = model_.NBestEncodeAsIds(text, int(nbest_size_));
  std::vector<double> logits(nbest.size(), 0);
  for (size_t i = 0; i < nbest.size(); ++i) {
    for (const int id : nbest[i]) {
      logits[i] += alpha_ * (model_.IsUnknown(id) ? unknown_score_ : model_.GetScore(id));
    }
  }
  return nbest.empty() ? std::vector<int32_t>() : nbest[draw_index(logits, rng)];
}

// Sums over all ways on from each unit, backwards, and then walks forwards by those sums.
std::vector<std::string_view> PieceSampler::sample_lattice(const std::vector<Unit>& units, Rng& rng) const {
  struct Choices {
    std::vector<size_t> ends;
    std::vector<double> logits;
  };
  std::vector<double> onwards(units.size() + 1, 0);
  Choices choices;
  const auto list_choices = [&](size_t begin) {
    choices.ends.clear();
    choices.logits.clear();
    for (size_t last = begin; last < units.size(); ++last) {
      if (last > begin && spanning(units[begin].text, units[last].text).size() > longest_piece_) {
        break;
      }
      if (const Piece* piece = spelled_by(units[begin], units[last]); piece != nullptr || last == begin) {
        choices.ends.push_back(last + 1);
        choices.logits.push_back(alpha_ * (piece != nullptr ? piece->score : unknown_score_) + onwards[last + 1]);
      }
    }
  };
  for (size_t begin = units.size(); begin-- > 0;) {
    list_choices(begin);
    onwards[begin] = log_sum_exp(choices.logits);
  }
  std::vector<std::string_view> pieces;
  for (size_t begin = 0; begin < units.size();) {
    list_choices(begin);
    const size_t end = choices.ends[draw_index(choices.logits, rng)];
    pieces.push_back(spanning(units[begin].text, units[end - 1].text));
    begin = end;
  }
  return pieces;
}

// Merges the best pair first, and of equals the leftmost; each is passed over with probability alpha.
std::vector<std::string_view> PieceSampler::sample_merges(std::vector<Unit> units, Rng& rng) const {
  struct Pair {
    double score;
    int64_t left;
    size_t size;
    bool operator<(const Pair& other) const { return score != other.score ? score < other.score : left > other.left; }
  };
  const int64_t count = std::ssize(units);
  // A unit that has been merged into its left neighbour is left empty.
  const auto neighbour = [&](int64_t i, int64_t step) {
    do {
      i += step;
    } while (i >= 0 && i < count && units[i].text.empty());
    return i;
  };
  std::priority_queue<Pair> pairs;
  const auto offer = [&](int64_t left, int64_t right) {
    if (const Piece* piece = left >= 0 && right < count ? spelled_by(units[left], units[right]) : nullptr) {
      pairs.push({piece->score, left, units[left].text.size() + units[right].text.size()});
    }
  };
  for (int64_t i = 0; i + 1 < count; ++i) {
    offer(i, i + 1);
  }
  while (!pairs.empty()) {
    const Pair pair = pairs.top();
    pairs.pop();
    std::string_view& left = units[pair.left].text;
    const int64_t right = neighbour(pair.left, 1);
    const bool is_outdated = left.empty() || right == count || left.size() + units[right].text.size() != pair.size;
    if (!is_outdated && rng.uniform() >= alpha_) {
      left = spanning(left, units[right].text);
      units[right].text = {};
      offer(neighbour(pair.left, -1), pair.left);
      offer(pair.left, neighbour(pair.left, 1));
    }
  }
  std::vector<std::string_view> pieces;
  for (int64_t i = 0; i < count; i = neighbour(i, 1)) {
    pieces.push_back(units[i].text);
  }
  return pieces;
}

std::vector<int32_t> PieceSampler::ids_of(const std::vector<std::string_view>& pieces) const {
  std::vector<int32_t> ids;
  for (const std::string_view piece : pieces) {
    if (const auto found = pieces_.find(piece); found != pieces_.end()) {
      ids.push_back(found->second.id);
    } else if (!byte_ids_.empty()) {
      for (const char byte : piece) {
        ids.push_back(byte_ids_.at(static_cast<unsigned char>(byte)));
      }
    } else if (ids.empty() || ids.back() != model_.unk_id()) {  // A run of unknown characters is one label.
      ids.push_back(model_.unk_id());
    }
  }
  return ids;
}

}  // namespace rtrain::vocab
