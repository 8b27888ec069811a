#include <algorithm>
#include <queue>
#include <unordered_map>

#include "base/notice.h"
#include "base/text.h"
#include "data/vocab/tokenizer/subword_model.h"
#include "data/vocab/tokenizer/unicode.h"

namespace rtrain::tokenizer {
namespace {

// Starts from single characters, and always applies the earliest of the merges that fit, leftmost first.
class BpeModel final : public SubwordModel {
 public:
  explicit BpeModel(const Part& part)
      : SubwordModel(part),
        continuation_(part["continuing_subword_prefix"].text("")),
        word_end_(part["end_of_word_suffix"].text("")),
        drops_unknown_(!part["unk_token"]),
        fuses_unknown_(part["fuse_unk"].flag(false)),
        takes_whole_words_(part["ignore_merges"].flag(false)) {
    if (const Part dropout = part["dropout"];
        dropout && dropout.read([&] { return dropout.value().as_number(); }) != 0) {
      throw dropout.error("is not supported; set it to null");
    }
    const Part merges = part["merges"];
    merges.read([&] { read_merges(merges.value().as_list()); });
  }

  void append_ids(std::string_view word, std::vector<int32_t>& ids) const override {
    if (const std::optional<int32_t> id = takes_whole_words_ ? find(word) : std::nullopt) {
      ids.push_back(*id);
      return;
    }
    std::vector<int32_t> symbols = characters_of(word);
    apply_merges(symbols);
    std::ranges::copy_if(symbols, std::back_inserter(ids), [](int32_t id) { return id != kMergedAway; });
  }

 private:
  static constexpr int32_t kMergedAway = -1;

  struct Merge {
    int32_t rank;
    int32_t result;
  };

  static uint64_t key_of(int32_t left, int32_t right) { return uint64_t(uint32_t(left)) << 32 | uint32_t(right); }

  // "LEFT RIGHT", or in newer files a list of the two.
  static std::vector<std::string> sides_of(const Value& merge) {
    if (merge.is_list()) {
      return merge.as_strings();
    }
    const std::string& text = merge.as_string();
    const size_t space = text.find(' ');
    return space == std::string::npos ? std::vector{text} : std::vector{text.substr(0, space), text.substr(space + 1)};
  }

  void read_merges(const Value::List& merges) {
    merges_.reserve(merges.size());
    for (int32_t rank = 0; rank < std::ssize(merges); ++rank) {
      const std::vector<std::string> sides = sides_of(merges[rank]);
      if (sides.size() != 2 || !sides[1].starts_with(continuation_)) {
        throw InputError("entry {} is not a pair of tokens that can be joined", rank);
      }
      const auto id_of = [&](const std::string& token) {
        const std::optional<int32_t> id = find(token);
        return id ? *id : throw InputError("entry {} needs the token '{}', which `vocab` lacks", rank, excerpt(token));
      };
      merges_[key_of(id_of(sides[0]), id_of(sides[1]))] = {rank,
                                                           id_of(sides[0] + sides[1].substr(continuation_.size()))};
    }
  }

  std::vector<int32_t> characters_of(std::string_view word) const {
    std::vector<int32_t> symbols;
    bool follows_unknown = false;
    std::string token;
    for (size_t offset = 0, next = 0; offset < word.size(); offset = next) {
      next = offset + code_point_size(word, offset);
      token.assign(offset > 0 ? continuation_ : "").append(word, offset, next - offset);
      token.append(next == word.size() ? word_end_ : "");
      const std::optional<int32_t> id = find(token);
      const bool is_unknown = !id && !append_bytes(token, symbols);
      if (id) {
        symbols.push_back(*id);
      } else if (is_unknown && drops_unknown_) {
        warn_once(
            "dropped_characters",
            "the tokenizer has no token for some characters of the text, and no unknown token, so it leaves them out");
      } else if (is_unknown && !(follows_unknown && fuses_unknown_)) {
        symbols.push_back(unknown_id_for(token));
      }
      follows_unknown = is_unknown;
    }
    return symbols;
  }

  // A queue keeps the time near linear where a whole line is one word.
  void apply_merges(std::vector<int32_t>& symbols) const {
    const int64_t size = std::ssize(symbols);
    std::vector<int64_t> previous(size);
    std::vector<int64_t> next(size);
    const auto merge_at = [&](int64_t left) -> const Merge* {
      const auto found =
          left >= 0 && next[left] < size ? merges_.find(key_of(symbols[left], symbols[next[left]])) : merges_.end();
      return found != merges_.end() ? &found->second : nullptr;
    };
    using Candidate = std::pair<int32_t, int64_t>;
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto offer = [&](int64_t left) {
      if (const Merge* merge = merge_at(left)) {
        candidates.emplace(merge->rank, left);
      }
    };
    for (int64_t i = 0; i < size; ++i) {
      previous[i] = i - 1;
      next[i] = i + 1;
      offer(i);
    }
    while (!candidates.empty()) {
      const auto [rank, left] = candidates.top();
      candidates.pop();
      const Merge* merge = merge_at(left);
      // An earlier merge may have taken one of the two.
      if (merge == nullptr || merge->rank != rank) {
        continue;
      }
      symbols[left] = merge->result;
      symbols[next[left]] = kMergedAway;
      next[left] = next[next[left]];
      if (next[left] < size) {
        previous[next[left]] = left;
      }
      offer(previous[left]);
      offer(left);
    }
  }

  std::string continuation_;
  std::string word_end_;
  bool drops_unknown_;
  bool fuses_unknown_;
  bool takes_whole_words_;
  std::unordered_map<uint64_t, Merge> merges_;
};

}  // namespace

std::unique_ptr<SubwordModel> make_bpe_model(const Part& part) { return std::make_unique<BpeModel>(part); }

}  // namespace rtrain::tokenizer
