#include <fmt/ranges.h>

#include <utility>

#include "base/located.h"
#include "base/text.h"
#include "data/datasets/classes.h"
#include "data/joined_corpus.h"
#include "data/length_table.h"
#include "data/notation.h"
#include "data/ordering.h"
#include "data/provenance.h"
#include "data/recurring_warning.h"
#include "data/tag_index.h"
#include "formats/text_file.h"

namespace rtrain::datasets {
namespace {

// What happens to one key at the end of every part but the last.
struct Seam {
  std::optional<int64_t> postfix;
  int64_t multiple = 1;

  void append(Array part, std::vector<Array>& pieces) const {
    if (postfix) {
      const int64_t length = part.length();
      if (length == 0 || part.slice(length - 1, length).cast(DType::int64).values<int64_t>()[0] != *postfix) {
        throw InputError("does not end in {}, which remove_in_between_postfix is to remove", *postfix);
      }
      part = part.slice(0, length - 1);
    }
    pieces.push_back(part);
    for (int64_t length = part.length(); length % multiple != 0; ++length) {
      pieces.push_back(part.slice(part.length() - 1, part.length()));
    }
  }
};

// A key without time gets a frame from each part.
Schema with_time_axes(Schema schema) {
  for (auto& [key, field] : schema) {
    field.has_time = true;
  }
  return schema;
}

// What stays the same in every epoch.
struct JoinRules {
  JoinRules(const Options& options, Schema member_schema)
      : schema(with_time_axes(std::move(member_schema))),
        list_file(options.path("seq_list_file")),
        tags(read_tag_list(list_file)),
        delimiter(options.get("seq_tag_delim", ";")) {
    if (delimiter.empty()) {
      throw options.error("seq_tag_delim", "must not be empty");
    }
    if (const auto file = options.maybe<Path>("seq_len_file")) {
      lengths.emplace(*file);
    }
    for (const auto& [key, field] : schema) {
      seams[key] = {};
    }
    const Options postfixes = options.child_or_empty("remove_in_between_postfix");
    for (const std::string& key : postfixes.keys()) {
      const Field field = member_field(schema, key, postfixes.at(key));
      if (!is_integer(field.dtype) || !field.frame_shape.empty()) {
        throw postfixes.error(key, "needs a key with labels, but this one is {}", describe(field));
      }
      seams[key].postfix = postfixes.get<int64_t>(key);
    }
    const Options multiples = options.child_or_empty("repeat_in_between_last_frame_up_to_multiple_of");
    for (const std::string& key : multiples.keys()) {
      member_field(schema, key, multiples.at(key));
      seams[key].multiple = multiples.at_least(key, 1);
    }
  }

  // What stands between the texts of two parts. Where a space is a label, there is one only if the postfix is one.
  std::string_view separator_of(const std::string& key) const {
    const VocabularyPtr& vocab = schema.at(key).vocab;
    if (!vocab || !vocab->spells_spaces()) {
      return " ";
    }
    return !seams.at(key).postfix && vocab->decode(vocab->encode("", nullptr)) == " " ? " " : "";
  }

  Schema schema;
  Path list_file;
  std::vector<std::string> tags;
  std::string delimiter;
  std::optional<LengthTable> lengths;
  std::map<std::string, Seam> seams;
};

class ConcatSeqsCorpus final : public Corpus {
 public:
  ConcatSeqsCorpus(std::shared_ptr<const JoinRules> rules, CorpusPtr member)
      : rules_(std::move(rules)), member_(std::move(member)) {
    const TagIndex index(*member_);
    for (const std::string& tag : rules_->tags) {
      Indices& parts = parts_.emplace_back();
      for (const std::string_view part : split_at(tag, rules_->delimiter)) {
        const Indices found = index.find(std::string(part));
        if (found.empty()) {
          throw InputError("{}: the dataset has no sequence '{}', a part of '{}'", rules_->list_file,
                           excerpt(part, 200), excerpt(tag, 200));
        }
        if (found.size() > 1) {
          warn_first_time("repeated_tags", rules_->list_file,
                          fmt::format("{}: the dataset has {} sequences '{}'; the last is taken", rules_->list_file,
                                      found.size(), excerpt(part, 200)));
        }
        parts.push_back(found.back());
      }
      provenance_.content.add(tag);
    }
    provenance_.add_member(member_->provenance());
    if (const std::optional<std::string> unused = describe_unused(*member_, flattened(parts_))) {
      provenance_.omissions.push_back("seq_list_file leaves out " + *unused);
    }
  }

  Schema schema() const override { return rules_->schema; }
  int64_t size() const override { return std::ssize(parts_); }
  std::string tag(int64_t index) const override { return rules_->tags[index]; }

  double sort_key(int64_t index) const override {
    double sum = 0;
    for (const int64_t part : parts_[index]) {
      sum += rules_->lengths ? rules_->lengths->of(member_->tag(part)) : member_->sort_key(part);
    }
    return sum;
  }

  Example get(int64_t index, Rng& rng) const override {
    std::vector<Example> parts;
    for (const int64_t part : parts_[index]) {
      Rng own = rng.derive(parts.size());
      parts.push_back(member_->get(part, own));
    }
    Example example{tag(index), {}};
    for (const auto& entry : rules_->seams) {
      example.data.emplace(entry.first, join(parts, entry.first, entry.second));
    }
    example.sample_rates = common_rates(parts);
    return example;
  }

  std::vector<std::string> written_texts(int64_t index, const std::string& key) const override {
    std::vector<std::string> texts;
    for (const int64_t part : parts_[index]) {
      const std::vector<std::string> own = member_->written_texts(part, key);
      if (own.empty()) {
        return {};
      }
      texts.insert(texts.end(), own.begin(), own.end());
    }
    // The n-best lists of the parts stay lists.
    if (texts.size() > parts_[index].size()) {
      return texts;
    }
    return {fmt::to_string(fmt::join(texts, rules_->separator_of(key)))};
  }

  Provenance provenance() const override { return provenance_; }

 private:
  static std::map<std::string, int64_t> common_rates(const std::vector<Example>& parts) {
    std::map<std::string, int64_t> rates;
    for (const Example& part : parts) {
      for (const auto& [key, rate] : part.sample_rates) {
        if (const int64_t first = rates.emplace(key, rate).first->second; first != rate) {
          throw InputError(
              "the part '{}' is sampled at {} Hz, but one before it at {}; set audio.sample_rate and audio.resample",
              excerpt(part.tag, 200), rate, first);
        }
      }
    }
    return rates;
  }

  static Array join(const std::vector<Example>& parts, const std::string& key, const Seam& seam) {
    std::vector<Array> pieces;
    for (const Example& part : std::span(parts).first(parts.size() - 1)) {
      located([&] { return fmt::format("the key '{}' of the part '{}'", key, excerpt(part.tag, 200)); },
              [&] { seam.append(part.data.at(key), pieces); });
    }
    pieces.push_back(parts.back().data.at(key));
    return Array::concatenate(pieces);
  }

  std::shared_ptr<const JoinRules> rules_;
  CorpusPtr member_;
  std::vector<Indices> parts_;
  Provenance provenance_;
};

class ConcatSeqsDataset final : public Source {
 public:
  ConcatSeqsDataset(const Options& options, const OrderingOptions& ordering)
      : member_(make_source(options.child("dataset"), ordering.for_looked_up_member("ConcatSeqsDataset"))),
        rules_(std::make_shared<JoinRules>(options, member_->schema())),
        ordering_(ordering) {
    // A missing tag should show at once.
    ConcatSeqsDataset::corpus(1);
  }

  Schema schema() const override { return rules_->schema; }

  CorpusPtr corpus(int64_t epoch) override {
    const CorpusPtr member = member_->corpus(epoch);
    return cache_.get({member}, [&] { return std::make_shared<ConcatSeqsCorpus>(rules_, member); });
  }

  Indices order(int64_t epoch, Shard worker) override { return ordering_.apply_to_all(*corpus(epoch), epoch, worker); }

 private:
  SourcePtr member_;
  std::shared_ptr<const JoinRules> rules_;
  Ordering ordering_;
  CorpusCache cache_;
};

}  // namespace

SourcePtr make_concat_seqs(const Options& options, const OrderingOptions& ordering) {
  return std::make_unique<ConcatSeqsDataset>(options, ordering);
}

std::optional<Schema> describe_concat_seqs(const Options& options) {
  const std::optional<Schema> member = describe_source(options.child("dataset"));
  return member ? std::optional(with_time_axes(*member)) : std::nullopt;
}

}  // namespace rtrain::datasets
