#include "data/datasets/classes.h"
#include "data/joined_corpus.h"

namespace rtrain::datasets {
namespace {

class ConcatDataset final : public Source {
 public:
  ConcatDataset(const Options& options, const OrderingOptions& ordering) {
    const OrderingOptions handed_down = ordering.only({}, "ConcatDataset");
    for (const Setting& member : options.at("datasets").items()) {
      const Schema own = members_.emplace_back(make_source(member.options(), handed_down))->schema();
      schema_ = members_.size() == 1 ? own : common_schema(schema_, own, member.where());
    }
    if (members_.empty()) {
      throw options.error("datasets", "needs at least one member");
    }
  }

  Schema schema() const override { return schema_; }

  CorpusPtr corpus(int64_t epoch) override {
    const std::vector<CorpusPtr> parts = corpora_of(members_, epoch);
    return cache_.get(parts, [&] { return std::make_shared<JoinedCorpus>(parts, schema_); });
  }

  Indices order(int64_t epoch, Shard worker) override { return flattened(joined_orders(members_, epoch, worker)); }

 private:
  std::vector<SourcePtr> members_;
  Schema schema_;
  CorpusCache cache_;
};

}  // namespace

SourcePtr make_concat(const Options& options, const OrderingOptions& ordering) {
  return std::make_unique<ConcatDataset>(options, ordering);
}

std::optional<Schema> describe_concat(const Options& options) {
  std::optional<Schema> schema;
  for (const Setting& member : options.at("datasets").items()) {
    const std::optional<Schema> own = describe_source(member.options());
    if (!own) {
      return std::nullopt;
    }
    schema = schema ? common_schema(*schema, *own, member.where()) : *own;
  }
  return schema;
}

}  // namespace rtrain::datasets
