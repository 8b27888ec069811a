#include <algorithm>
#include <limits>

#include "base/text.h"
#include "config/options.h"
#include "data/vocab/file_cache.h"
#include "data/vocab/subwords.h"
#include "data/vocab/table_vocabulary.h"
#include "formats/text_file.h"

// Byte-pair encoding (Sennrich, Haddow and Birch, 2016) with dropout (Provilkov, Emelianenko and Voita, 2020).
namespace rtrain::vocab {
namespace {

constexpr std::string_view kEndOfWord = "</w>";
constexpr std::string_view kGoesOn = "@@";
constexpr int64_t kNoMerge = std::numeric_limits<int64_t>::max();

// The merges of a subword-nmt codes file, found by the text that they spell. A lower rank is applied earlier.
class Codes {
 public:
  explicit Codes(const Path& file) {
    const LineFile lines(file);
    for (int64_t i = 0; i < lines.size(); ++i) {
      if (i == 0 && lines[0].starts_with("#version:")) {
        read_version(trim(lines[0].substr(lines[0].find(':') + 1)), file);
      } else if (lines[i].find_first_not_of(' ') != std::string_view::npos) {
        read_merge(lines[i], i, file);
      }
    }
  }

  bool glues_end_of_word() const { return glues_end_of_word_; }

  int64_t rank(std::string_view joined, size_t left_size) const {
    const std::span<const Merge> candidates = spelling(joined);
    const auto found = std::ranges::find(candidates, left_size, &Merge::left_size);
    return found == candidates.end() ? kNoMerge : found->rank;
  }

  // Where the earliest merge that spells `joined` has its seam.
  std::optional<size_t> seam(std::string_view joined) const {
    const std::span<const Merge> candidates = spelling(joined);
    return candidates.empty() ? std::nullopt : std::optional(candidates.front().left_size);
  }

 private:
  struct Merge {
    size_t left_size;
    int64_t rank;
  };

  std::span<const Merge> spelling(std::string_view joined) const {
    const auto found = merges_.find(joined);
    return found == merges_.end() ? std::span<const Merge>() : found->second;
  }

  void read_version(std::string_view version, const Path& file) {
    if (version != "0.1" && version != "0.2") {
      throw InputError("{}:1: BPE codes of version {} are not known; 0.1 and 0.2 are", file, excerpt(version));
    }
    glues_end_of_word_ = version == "0.2";
  }

  // Only the plain space divides a line, as other white space may be part of a symbol.
  void read_merge(std::string_view line, int64_t index, const Path& file) {
    line = line.substr(0, line.find_last_not_of(' ') + 1).substr(line.find_first_not_of(' '));
    if (std::ranges::count(line, ' ') != 1) {
      throw InputError("{}:{}: expected a merge of two symbols, LEFT RIGHT, found '{}'", file, index + 1,
                       excerpt(line));
    }
    const size_t space = line.find(' ');
    merges_[std::string(line).erase(space, 1)].push_back({space, index});
  }

  bool glues_end_of_word_ = false;
  StringMap<std::vector<Merge>> merges_;
};

// Applies the merges to one word after another, reusing its memory.
class Merger {
 public:
  Merger(const Codes& codes, double dropout, Rng* rng) : codes_(codes), dropout_(dropout), rng_(rng) {}

  // The pieces are parts of `word`; the list is valid until the next call.
  std::span<const std::string_view> pieces_of(std::string_view word) {
    start(word);
    while (merge_best()) {
    }
    pieces_.clear();
    for (size_t i = 0; i < symbols_.size() && symbols_[i].begin < word.size(); ++i) {
      pieces_.push_back(word.substr(symbols_[i].begin, end_of(i) - symbols_[i].begin));
    }
    return pieces_;
  }

 private:
  struct Symbol {
    size_t begin;
    // Of the merge with the next symbol; nothing until it has been looked up.
    std::optional<int64_t> rank{};
    bool dropped = false;
  };

  size_t end_of(size_t i) const { return i + 1 < symbols_.size() ? symbols_[i + 1].begin : text_.size(); }

  void start(std::string_view word) {
    text_.assign(word).append(kEndOfWord);
    symbols_.clear();
    for (size_t i = 0; i < word.size(); ++i) {
      if (const bool starts_character = (word[i] & 0xc0) != 0x80; starts_character) {
        symbols_.push_back({i});
      }
    }
    if (!codes_.glues_end_of_word()) {
      symbols_.push_back({word.size()});
    }
  }

  // Each merge that is possible is dropped anew in each round.
  int64_t draw_best_rank() {
    int64_t best = kNoMerge;
    for (size_t i = 0; i + 1 < symbols_.size(); ++i) {
      Symbol& symbol = symbols_[i];
      if (!symbol.rank) {
        symbol.rank = codes_.rank(std::string_view(text_).substr(symbol.begin, end_of(i + 1) - symbol.begin),
                                  end_of(i) - symbol.begin);
      }
      symbol.dropped = rng_ != nullptr && symbol.rank != kNoMerge && rng_->uniform() < dropout_;
      best = symbol.dropped ? best : std::min(best, *symbol.rank);
    }
    return best;
  }

  bool merge_best() {
    const int64_t best = draw_best_rank();
    if (best == kNoMerge) {
      return false;
    }
    size_t kept = 0;
    for (size_t i = 0; i < symbols_.size(); ++i, ++kept) {
      symbols_[kept] = symbols_[i];
      if (symbols_[kept].rank == best && !symbols_[kept].dropped) {
        ++i;
        symbols_[kept].rank.reset();
        if (kept > 0) {
          symbols_[kept - 1].rank.reset();
        }
      }
    }
    symbols_.erase(symbols_.begin() + kept, symbols_.end());
    return true;
  }

  const Codes& codes_;
  double dropout_;
  Rng* rng_;
  std::string text_;
  std::vector<Symbol> symbols_;
  std::vector<std::string_view> pieces_;
};

// Follows `$category { its words }` through a text.
class Placeholders {
 public:
  bool covers(std::string_view word) {
    if (word.starts_with('$') && word.size() > 1) {
      after_category_ = true;
    } else if (after_category_ && word.starts_with('{')) {
      in_braces_ = true;
    } else if (!in_braces_ || word.starts_with('}')) {
      after_category_ = in_braces_ = false;
    }
    return after_category_;
  }

 private:
  bool after_category_ = false;
  bool in_braces_ = false;
};

class BytePairEncoding final : public TableVocabulary {
 public:
  explicit BytePairEncoding(const Options& options)
      : TableVocabulary(TableSettings::read(options, TableSettings::read_table(options), "UNK")),
        codes_(load_shared<Codes>(options.path("bpe_file"))),
        dropout_(options.between("dropout", 0, 1, 0.0)) {
    table().warn_of_labels_with_spaces();
  }

  std::string decode(std::span<const int32_t> ids) const override {
    const std::string spaced = join_labels(ids, " ");
    const std::string seam = fmt::format("{} ", kGoesOn);
    std::string text;
    for (size_t at = 0; at < spaced.size();) {
      const size_t end = std::min(spaced.find(seam, at), spaced.size());
      text.append(spaced, at, end - at);
      at = end + seam.size();
    }
    // A model may stop in the middle of a word.
    return text.ends_with(kGoesOn) ? text.erase(text.size() - kGoesOn.size()) : text;
  }

  bool draws() const override { return dropout_ > 0; }

 private:
  void append_ids(std::string_view text, Rng* rng, std::vector<int32_t>& ids) const override {
    Merger merger(*codes_, dropout_, dropout_ > 0 ? rng : nullptr);
    Placeholders placeholders;
    std::string scratch;
    for (const std::string_view word : split_words(text)) {
      if (placeholders.covers(word)) {
        ids.push_back(id_of(word));
        continue;
      }
      const std::span<const std::string_view> pieces = merger.pieces_of(word);
      for (size_t i = 0; i < pieces.size(); ++i) {
        append_piece(pieces[i], i + 1 == pieces.size(), scratch, ids);
      }
    }
  }

  // Undoes merges until the halves are in the vocabulary.
  void append_piece(std::string_view piece, bool is_last, std::string& scratch, std::vector<int32_t>& ids) const {
    const auto label = [&]() -> std::string_view { return is_last ? piece : scratch.assign(piece).append(kGoesOn); };
    if (const std::optional<int32_t> id = table().find(label())) {
      ids.push_back(*id);
      return;
    }
    const std::optional<size_t> seam = codes_->seam(is_last ? scratch.assign(piece).append(kEndOfWord) : piece);
    if (!seam || *seam > piece.size()) {
      ids.push_back(id_of(label()));
      return;
    }
    append_piece(piece.substr(0, *seam), false, scratch, ids);
    append_piece(piece.substr(*seam), is_last, scratch, ids);
  }

  std::shared_ptr<const Codes> codes_;
  double dropout_;
};

}  // namespace

VocabularyPtr make_byte_pair_encoding(const Options& options) { return std::make_shared<BytePairEncoding>(options); }

}  // namespace rtrain::vocab
