#include "data/source.h"

#include <utility>

#include "data/ordering.h"

namespace rtrain {
namespace {

class OrderedCorpus final : public Source {
 public:
  OrderedCorpus(CorpusPtr corpus, const OrderingOptions& ordering) : corpus_(std::move(corpus)), ordering_(ordering) {}

  Schema schema() const override { return corpus_->schema(); }
  CorpusPtr corpus(int64_t /*epoch*/) override { return corpus_; }
  Indices order(int64_t epoch, Shard worker) override {
    return ordering_.apply(all_indices(corpus_->size()), *corpus_, epoch, worker);
  }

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
  const Indices whole = order(epoch, {});
  for (int64_t position = shard.index; position < std::ssize(whole); position += shard.count) {
    result.order.push_back(whole[position]);
  }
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
