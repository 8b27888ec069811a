#include <algorithm>
#include <utility>

#include "data/datasets/classes.h"

namespace rtrain::datasets {
namespace {

// The order that RETURNN's dedicated workers give. The reading itself is left to the loader's threads.
class DedicatedWorkers final : public Source {
 public:
  DedicatedWorkers(SourcePtr inner, int64_t workers) : inner_(std::move(inner)), workers_(workers) {}

  Schema schema() const override { return inner_->schema(); }
  CorpusPtr corpus(int64_t epoch) override { return inner_->corpus(epoch); }

  Indices order(int64_t epoch, Shard outer) override {
    std::vector<Indices> shares;
    size_t longest = 0;
    for (int64_t worker = 0; worker < workers_; ++worker) {
      shares.push_back(inner_->order(epoch, {outer.index * workers_ + worker, outer.count * workers_}));
      longest = std::max(longest, shares.back().size());
    }
    Indices order;
    for (size_t turn = 0; turn < longest; ++turn) {
      for (const Indices& share : shares) {
        if (turn < share.size()) {
          order.push_back(share[turn]);
        }
      }
    }
    return order;
  }

 private:
  SourcePtr inner_;
  int64_t workers_;
};

}  // namespace

SourcePtr make_multi_proc(const Options& options, const OrderingOptions& ordering) {
  const int64_t workers = options.at_least("num_workers", 1, 1);
  options.at_least("buffer_size", 1, 1);
  const bool dedicated = options.choice("sharding_method", {"seq_order", "dedicated"}, "seq_order") == "dedicated";
  SourcePtr inner = make_source(options.child("dataset"), ordering.unsorted_by_default());
  if (!dedicated) {
    return inner;
  }
  return std::make_unique<DedicatedWorkers>(std::move(inner), workers);
}

std::optional<Schema> describe_multi_proc(const Options& options) { return describe_source(options.child("dataset")); }

}  // namespace rtrain::datasets
