#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/rng.h"
#include "data/vocab/string_map.h"

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace rtrain::vocab {

// Draws segmentations of a SentencePiece model from the same distributions as the library's sampler (Kudo, 2018).
// That one cannot be used: its generator belongs to the thread and cannot be seeded again.
class PieceSampler {
 public:
  // The model must outlive the sampler. One that is neither unigram nor BPE is an InputError.
  PieceSampler(const sentencepiece::SentencePieceProcessor& model, double alpha, int64_t nbest_size);

  bool is_unigram() const { return is_unigram_; }
  std::vector<int32_t> sample(std::string_view text, Rng& rng) const;

 private:
  struct Piece {
    int32_t id;
    double score;
  };
  // A character, or a user-defined symbol, which is never split or joined.
  struct Unit {
    std::string_view text;
    bool is_symbol;
  };

  std::vector<Unit> split_into_units(std::string_view normalized) const;
  // The piece that the units from `first` to `last` spell, or null.
  const Piece* spelled_by(const Unit& first, const Unit& last) const;

  std::vector<int32_t> sample_nbest(std::string_view text, Rng& rng) const;
  std::vector<std::string_view> sample_lattice(const std::vector<Unit>& units, Rng& rng) const;
  std::vector<std::string_view> sample_merges(std::vector<Unit> units, Rng& rng) const;
  std::vector<int32_t> ids_of(const std::vector<std::string_view>& pieces) const;

  const sentencepiece::SentencePieceProcessor& model_;
  double alpha_;
  int64_t nbest_size_;
  bool is_unigram_;
  StringMap<Piece> pieces_;
  // Longest first.
  std::vector<std::string> symbols_;
  size_t longest_piece_ = 0;
  double unknown_score_ = 0;
  // Empty unless the model spells unknown characters in bytes.
  std::vector<int32_t> byte_ids_;
};

}  // namespace rtrain::vocab
