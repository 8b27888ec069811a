#include <algorithm>
#include <future>
#include <map>

#include "data/datasets/classes.h"
#include "data/datasets/file_groups.h"
#include "data/datasets/template_instance.h"
#include "data/ordering.h"
#include "data/shuffle.h"

namespace rtrain::datasets {
namespace {

using Method = Arrangement::Method;

class DistributeFilesDataset final : public Source {
 public:
  DistributeFilesDataset(const Options& options, const OrderingOptions& ordering)
      : groups_(read_file_groups(options.at("files"))),
        template_(options.at("dataset")),
        ordering_(ordering.only({"seq_ordering", "partition_epoch", "fixed_random_seed"}, "DistributeFilesDataset")
                      .deciding_content()),
        handed_down_(ordering.for_members()),
        epochs_ahead_(options.at_least("preload_next_n_sub_epochs", 0, 1)) {
    options.at_least("buffer_size", 1, 1);
    if (ordering_.method() != Method::corpus_order && ordering_.method() != Method::random) {
      throw ordering.find("seq_ordering")
          ->error("orders the files, so it is default or random; order the sequences in the template");
    }
    if (std::ssize(groups_) < ordering_.partitions()) {
      throw options.error("files", "has {} entries, too few for {} epochs", groups_.size(), ordering_.partitions());
    }
    if (template_.options().find("partition_epoch")) {
      throw template_.options().error("partition_epoch", "belongs beside files, not in the template");
    }
    options.skip("dataset");
    schema_ = instance(1).schema();
  }

  Schema schema() const override { return *schema_; }

  CorpusPtr corpus(int64_t epoch) override {
    std::vector<std::string> omissions;
    if (const size_t others = groups_.size() - bin_of(epoch).size(); others > 0) {
      omissions.push_back(fmt::format("partition_epoch leaves out {} of the {} files", others, groups_.size()));
    }
    return instance(epoch).corpus(ordering_.full_epoch(epoch), omissions);
  }

  Indices order(int64_t epoch, Shard worker) override {
    Indices order = instance(epoch).order(ordering_.full_epoch(epoch), worker);
    for (const Indices& bin : bins_from(epoch)) {
      load(bin, std::launch::async);
    }
    return order;
  }

 private:
  using Loading = std::shared_future<std::shared_ptr<TemplateInstance>>;

  // The groups of files that an epoch reads.
  Indices bin_of(int64_t epoch) const {
    Indices order = all_indices(std::ssize(groups_));
    if (ordering_.method() == Method::random) {
      std::mt19937 generator(ordering_.seed(epoch));
      numpy_shuffle(order, generator);
    }
    std::vector<int64_t> sizes(order.size());
    std::ranges::transform(order, sizes.begin(), [&](int64_t group) { return groups_[group].bytes; });
    Indices bin = deal_into_bins(sizes, ordering_.partitions())[(epoch - 1) % ordering_.partitions()];
    std::ranges::transform(bin, bin.begin(), [&](int64_t position) { return order[position]; });
    return bin;
  }

  // Of this epoch and of those that are read ahead.
  std::vector<Indices> bins_from(int64_t epoch) const {
    std::vector<Indices> bins;
    for (int64_t ahead = 0; ahead <= epochs_ahead_; ++ahead) {
      bins.push_back(bin_of(epoch + ahead));
    }
    return bins;
  }

  Setting filled_in(const Indices& bin) const {
    std::map<std::string, Value> placeholders;
    for (const int64_t group : bin) {
      for (const auto& [name, file] : groups_[group].files) {
        placeholders.emplace(name, Value::List{}).first->second.as_list().emplace_back(file.string());
      }
    }
    return template_.filled_in(placeholders);
  }

  // A failure in the background waits in the future for the epoch that it belongs to.
  const Loading& load(const Indices& bin, std::launch how) {
    Loading& loading = loaded_[bin];
    if (!loading.valid()) {
      loading = std::async(how, [options = filled_in(bin), handed_down = handed_down_, schema = schema_] {
        return std::make_shared<TemplateInstance>(options, handed_down, schema);
      });
    }
    return loading;
  }

  TemplateInstance& instance(int64_t epoch) {
    const std::vector<Indices> wanted = bins_from(epoch);
    std::erase_if(loaded_, [&](const auto& entry) { return std::ranges::count(wanted, entry.first) == 0; });
    for (const int64_t group : wanted[0]) {
      groups_[group].warn_if_resized();
    }
    return *load(wanted[0], std::launch::deferred).get();
  }

  std::vector<FileGroup> groups_;
  Setting template_;
  Ordering ordering_;
  OrderingOptions handed_down_;
  int64_t epochs_ahead_;
  std::optional<Schema> schema_;
  std::map<Indices, Loading> loaded_;
};

}  // namespace

SourcePtr make_distribute_files(const Options& options, const OrderingOptions& ordering) {
  return std::make_unique<DistributeFilesDataset>(options, ordering);
}

std::optional<Schema> describe_distribute_files(const Options& options) {
  try {
    return describe_source(options.child("dataset"));
  } catch (const InputError&) {
    // The template may take its vocabulary from the files, whose names are filled in only on opening.
    return std::nullopt;
  }
}

}  // namespace rtrain::datasets
