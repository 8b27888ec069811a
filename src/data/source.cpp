#include "data/source.h"

#include <utility>

#include "data/ordering.h"
#include "data/provenance.h"

namespace rtrain {
namespace {

class OrderedCorpus final : public Source {
 public:
  OrderedCorpus(CorpusPtr corpus, const OrderingOptions& ordering) : corpus_(std::move(corpus)), ordering_(ordering) {}

  Schema schema() const override { return corpus_->schema(); }
  CorpusPtr corpus(int64_t /*epoch*/) override { return corpus_; }
  Indices order(int64_t epoch, Shard worker) override { return ordering_.apply_to_all(*corpus_, epoch, worker); }

 private:
  CorpusPtr corpus_;
  Ordering ordering_;
};

}  // namespace

Epoch Source::open(int64_t epoch, Shard shard) {
  if (epoch < 1) {
    throw InputError("there is no epoch {}; epochs count from 1", epoch);
  }
  Epoch result{corpus(epoch), {}};
  Provenance provenance = result.corpus->provenance();
  for (const FileStamp& file : provenance.files) {
    file.warn_if_changed();
  }
  result.omissions = std::move(provenance.omissions);
  result.order = order(epoch, {});
  if (const std::optional<std::string> unused = describe_unused(*result.corpus, result.order)) {
    result.omissions.push_back("partition_epoch or a filter leaves out " + *unused);
  }
  size_t kept = 0;
  for (size_t position = shard.index; position < result.order.size(); position += shard.count) {
    result.order[kept++] = result.order[position];
  }
  result.order.resize(kept);
  result.order.shrink_to_fit();
  return result;
}

SourcePtr make_ordered(CorpusPtr corpus, const OrderingOptions& ordering) {
  return std::make_unique<OrderedCorpus>(std::move(corpus), ordering);
}

std::vector<CorpusPtr> corpora_of(const std::vector<SourcePtr>& members, int64_t epoch) {
  std::vector<CorpusPtr> corpora;
  corpora.reserve(members.size());
  for (const SourcePtr& member : members) {
    corpora.push_back(member->corpus(epoch));
  }
  return corpora;
}

std::vector<Indices> joined_orders(const std::vector<SourcePtr>& members, int64_t epoch, Shard worker) {
  std::vector<Indices> orders;
  int64_t start = 0;
  for (const SourcePtr& member : members) {
    for (int64_t& index : orders.emplace_back(member->order(epoch, worker))) {
      index += start;
    }
    start += member->corpus(epoch)->size();
  }
  return orders;
}

}  // namespace rtrain
