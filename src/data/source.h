#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "config/options.h"
#include "data/dataset.h"
#include "data/ordering_options.h"

namespace rtrain {

// A dataset that a config can name, and that can be a member of another.
class Source : public Dataset {
 public:
  // Everything that can be looked up in an epoch. The same object comes back for as long as the content is the same.
  virtual CorpusPtr corpus(int64_t epoch) = 0;
  // Indices into that corpus. `worker` is one of a MultiProcDataset's dedicated workers, or else the only one.
  virtual Indices order(int64_t epoch, Shard worker) = 0;

  // Deals the finished order out to the shards in turn. So an epoch is sharded once, however its datasets are nested,
  // and the ranks see similar lengths at each step.
  Epoch open(int64_t epoch, Shard shard) final;
};

using SourcePtr = std::unique_ptr<Source>;

class Registry;

struct DatasetClass {
  static constexpr std::string_view kName = "dataset";
  struct Maker {
    std::function<SourcePtr(const Options& options, const OrderingOptions& ordering)> open;
    // See describe_source. A class whose files alone tell its schema leaves this empty.
    std::function<std::optional<Schema>(const Options& options)> describe{};
  };
  static void add_builtin(Registry& registry);
};

// Builds the class that the options name.
SourcePtr make_source(const Options& options, const OrderingOptions& handed_down);
// The schema that it would have, without opening its corpus; vocabulary files are read. Nothing if the options do not
// tell, as with an HDF file.
std::optional<Schema> describe_source(const Options& options);

// The same corpus in every epoch, under all ordering options.
SourcePtr make_ordered(CorpusPtr corpus, const OrderingOptions& ordering);

// Keeps a corpus that is built over those of members until one of them changes.
class CorpusCache {
 public:
  template <typename Build>
  CorpusPtr get(const std::vector<CorpusPtr>& inputs, const Build& build) {
    if (!built_ || inputs != inputs_) {
      built_ = build();
      inputs_ = inputs;
    }
    return built_;
  }

 private:
  std::vector<CorpusPtr> inputs_;
  CorpusPtr built_;
};

std::vector<CorpusPtr> corpora_of(const std::vector<SourcePtr>& members, int64_t epoch);
// Each member's own epoch, as indices into the members' corpora joined.
std::vector<Indices> joined_orders(const std::vector<SourcePtr>& members, int64_t epoch, Shard worker);

}  // namespace rtrain
