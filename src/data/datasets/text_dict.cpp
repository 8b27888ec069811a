#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <unordered_set>

#include "base/located.h"
#include "base/text.h"
#include "data/datasets/classes.h"
#include "data/provenance.h"
#include "formats/literal.h"

namespace rtrain::datasets {
namespace {

using Kind = LiteralReader::Kind;

// Holds millions of short texts at little more than their bytes.
class TextPool {
 public:
  // The result is valid as long as the pool.
  std::string_view keep(std::string_view text) {
    if (blocks_.empty() || blocks_.back().capacity() - blocks_.back().size() < text.size()) {
      blocks_.emplace_back().reserve(std::max(kBlockBytes, text.size()));
    }
    std::string& block = blocks_.back();
    block.append(text);
    return std::string_view(block).substr(block.size() - text.size());
  }

 private:
  static constexpr size_t kBlockBytes = 1 << 20;
  std::deque<std::string> blocks_;
};

bool items_have_scores(const Options& options) {
  return options.choice("item_format", {"list_with_scores", "single"}, "list_with_scores") != "single";
}

Schema text_dict_schema(const VocabularyPtr& vocab, bool has_scores) {
  if (!has_scores) {
    return {{"data", Field::labels(vocab)}};
  }
  return {{"data", Field::labels(vocab)},
          {"data_flat", Field::labels(vocab)},
          {"data_seq_lens", {.dtype = DType::int32}},
          {"scores", {.dtype = DType::float32}}};
}

class TextDictCorpus final : public Corpus {
 public:
  explicit TextDictCorpus(const Options& options)
      : file_(options.path("filename")),
        stamp_(FileStamp::of(file_)),
        vocab_(make_vocabulary(options.at("vocab"))),
        has_scores_(items_have_scores(options)) {
    LiteralReader reader(file_);
    std::unordered_set<std::string_view> tags;
    reader.begin_dict();
    while (reader.next_entry()) {
      const std::string_view tag = pool_.keep(reader.read_string());
      if (!tags.insert(tag).second) {
        throw reader.error("the seq tag '{}' stands twice", excerpt(tag, 200));
      }
      read_item(reader, tag);
    }
    reader.finish();
    if (items_.empty()) {
      throw InputError("{}: the dict is empty; it needs at least one sequence", file_);
    }
  }

  Schema schema() const override { return text_dict_schema(vocab_, has_scores_); }
  int64_t size() const override { return std::ssize(items_); }
  std::string tag(int64_t index) const override { return std::string(items_[index].tag); }

  double sort_key(int64_t index) const override {
    size_t count = 0;
    for (size_t text = items_[index].begin; text < items_[index].end; ++text) {
      count += count_code_points(texts_[text]);
    }
    return double(count);
  }

  Example get(int64_t index, Rng& rng) const override {
    const Item& item = items_[index];
    Example example{tag(index), {}};
    std::vector<int32_t> flat;
    std::vector<int32_t> lengths;
    for (size_t text = item.begin; text < item.end; ++text) {
      std::vector<int32_t> ids = located([&] { return fmt::format("{}:{}", file_, item.line); },
                                         [&] { return vocab_->encode(texts_[text], &rng); });
      flat.insert(flat.end(), ids.begin(), ids.end());
      lengths.push_back(int32_t(ids.size()));
      if (text == item.best) {
        example.data.emplace("data", Array::of(std::move(ids)));
      }
    }
    if (has_scores_) {
      example.data.emplace("data_flat", Array::of(std::move(flat)));
      example.data.emplace("data_seq_lens", Array::of(std::move(lengths)));
      example.data.emplace("scores", Array::of(std::vector(scores_.begin() + item.begin, scores_.begin() + item.end)));
    }
    return example;
  }

  std::vector<std::string> written_texts(int64_t index, const std::string& key) const override {
    const Item& item = items_[index];
    if (key == "data_flat") {
      return {texts_.begin() + item.begin, texts_.begin() + item.end};
    }
    return key == "data" ? std::vector{std::string(texts_[item.best])} : std::vector<std::string>{};
  }

  Provenance provenance() const override {
    Provenance result;
    result.add_file(digest_.value(), stamp_);
    return result;
  }

 private:
  struct Item {
    std::string_view tag;
    int64_t line;
    // Indices into texts_ and scores_.
    size_t begin;
    size_t end;
    size_t best;
  };

  void read_item(LiteralReader& reader, std::string_view tag) {
    Item item{tag, reader.line(), texts_.size(), 0, texts_.size()};
    if (has_scores_) {
      read_hypotheses(reader, item);
    } else {
      require(reader.peek() == Kind::string, reader, tag);
      texts_.push_back(pool_.keep(reader.read_string()));
    }
    item.end = texts_.size();
    items_.push_back(item);
    digest_.add(tag);
    for (size_t text = item.begin; text < item.end; ++text) {
      digest_.add(texts_[text]);
      digest_.add(has_scores_ ? std::bit_cast<uint32_t>(scores_[text]) : 0);
    }
  }

  void read_hypotheses(LiteralReader& reader, Item& item) {
    require(reader.peek() == Kind::list, reader, item.tag);
    reader.begin_list();
    double best_score = std::nan("");
    while (reader.next_item()) {
      require(reader.peek() == Kind::list, reader, item.tag);
      reader.begin_list();
      require(reader.next_item() && reader.peek() == Kind::number, reader, item.tag);
      const double score = reader.read_number();
      if (score > best_score || (std::isnan(best_score) && !std::isnan(score))) {
        best_score = score;
        item.best = texts_.size();
      }
      require(reader.next_item() && reader.peek() == Kind::string, reader, item.tag);
      scores_.push_back(float(score));
      texts_.push_back(pool_.keep(reader.read_string()));
      require(!reader.next_item(), reader, item.tag);
    }
    require(texts_.size() > item.begin, reader, item.tag);
  }

  void require(bool fits_format, const LiteralReader& reader, std::string_view tag) const {
    if (!fits_format) {
      throw reader.error("the item of '{}' is not {}", excerpt(tag, 200),
                         has_scores_ ? "a list of one or more (score, text); for plain texts set item_format: single"
                                     : "a text; for lists of (score, text) set item_format: list_with_scores");
    }
  }

  Path file_;
  std::optional<FileStamp> stamp_;
  VocabularyPtr vocab_;
  bool has_scores_;
  TextPool pool_;
  std::vector<Item> items_;
  std::vector<std::string_view> texts_;
  std::vector<float> scores_;
  Digest digest_;
};

}  // namespace

SourcePtr make_text_dict(const Options& options, const OrderingOptions& ordering) {
  return make_ordered(std::make_shared<TextDictCorpus>(options), ordering);
}

std::optional<Schema> describe_text_dict(const Options& options) {
  return text_dict_schema(read_vocabulary(options.at("vocab")), items_have_scores(options));
}

}  // namespace rtrain::datasets
