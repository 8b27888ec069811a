#include <algorithm>
#include <limits>

#include "data/vocab/tokenizer/subword_model.h"
#include "data/vocab/tokenizer/unicode.h"

namespace rtrain::tokenizer {
namespace {

// Takes the tokens whose scores have the greatest sum (Kudo, 2018).
class UnigramModel final : public SubwordModel {
 public:
  explicit UnigramModel(const Part& part) : SubwordModel(part) {
    constexpr double kUnknownPenalty = 10;
    const Part vocab = part["vocab"];
    vocab.read([&] {
      for (const Value& entry : vocab.value().as_list()) {
        scores_.push_back(entry.as_list()[1].as_number());
        unknown_score_ = std::min(unknown_score_, scores_.back() - kUnknownPenalty);
        longest_token_ = std::max(longest_token_, entry.as_list()[0].as_string().size());
      }
    });
  }

  void append_ids(std::string_view word, std::vector<int32_t>& ids) const override {
    for (const std::string_view piece : best_pieces(word)) {
      if (const std::optional<int32_t> id = find(piece)) {
        ids.push_back(*id);
      } else if (!append_bytes(piece, ids)) {
        ids.push_back(unknown_id_for(piece));
      }
    }
  }

 private:
  // The last step of the best path to a place in the word.
  struct Step {
    double score = 0;
    std::optional<size_t> start;
    bool is_unknown = false;
  };

  std::vector<Step> best_steps(std::string_view word) const {
    std::vector<Step> steps(word.size() + 1);
    for (size_t start = 0; start < word.size(); start += code_point_size(word, start)) {
      const auto offer = [&](size_t end, double score, bool is_unknown) {
        if (!steps[end].start || steps[start].score + score > steps[end].score) {
          steps[end] = {steps[start].score + score, start, is_unknown};
        }
      };
      for (size_t end = start; end < word.size() && (end == start || end - start < longest_token_);) {
        const bool is_one_character = end == start;
        end += code_point_size(word, end);
        if (const std::optional<int32_t> id = find(word.substr(start, end - start))) {
          offer(end, scores_[*id], id == unknown_id());
        } else if (is_one_character) {
          offer(end, unknown_score_, true);
        }
      }
    }
    return steps;
  }

  // Unknown characters in a row make one piece.
  std::vector<std::string_view> best_pieces(std::string_view word) const {
    const std::vector<Step> steps = best_steps(word);
    std::vector<std::string_view> pieces;
    for (size_t end = word.size(); end > 0;) {
      size_t start = *steps[end].start;
      while (steps[end].is_unknown && steps[start].is_unknown) {
        start = *steps[start].start;
      }
      pieces.push_back(word.substr(start, end - start));
      end = start;
    }
    std::ranges::reverse(pieces);
    return pieces;
  }

  std::vector<double> scores_;
  double unknown_score_ = std::numeric_limits<double>::infinity();
  size_t longest_token_ = 0;
};

}  // namespace

std::unique_ptr<SubwordModel> make_unigram_model(const Part& part) { return std::make_unique<UnigramModel>(part); }

}  // namespace rtrain::tokenizer
