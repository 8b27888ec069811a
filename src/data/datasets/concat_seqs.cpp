#include <utility>

#include "base/located.h"
#include "data/datasets/classes.h"
#include "data/length_table.h"
#include "data/notation.h"
#include "data/ordering.h"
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
        const std::optional<int64_t> found = index.find(std::string(part));
        if (!found) {
          throw InputError("{}: the dataset has no sequence '{}', a part of '{}'", rules_->list_file, part, tag);
        }
        parts.push_back(*found);
      }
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
    return example;
  }

 private:
  static Array join(const std::vector<Example>& parts, const std::string& key, const Seam& seam) {
    std::vector<Array> pieces;
    for (const Example& part : std::span(parts).first(parts.size() - 1)) {
      located([&] { return fmt::format("the key '{}' of the part '{}'", key, part.tag); },
              [&] { seam.append(part.data.at(key), pieces); });
    }
    pieces.push_back(parts.back().data.at(key));
    return Array::concatenate(pieces);
  }

  std::shared_ptr<const JoinRules> rules_;
  CorpusPtr member_;
  std::vector<Indices> parts_;
};

class ConcatSeqsDataset final : public Source {
 public:
  ConcatSeqsDataset(const Options& options, const OrderingOptions& ordering)
      : member_(make_source(options.child("dataset"), ordering.for_members())),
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

  Indices order(int64_t epoch, Shard worker) override {
    return ordering_.apply(all_indices(std::ssize(rules_->tags)), *corpus(epoch), epoch, worker);
  }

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
