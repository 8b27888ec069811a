#include <algorithm>
#include <list>
#include <map>

#include "base/notice.h"
#include "data/datasets/classes.h"
#include "data/datasets/template_instance.h"
#include "data/notation.h"

namespace rtrain::datasets {
namespace {

// By the first epoch that each is for.
std::map<int64_t, Setting> read_templates(const Options& options) {
  const std::optional<Setting> single = options.find("dataset");
  const std::optional<Setting> several = options.find("from_epoch");
  if (single.has_value() == several.has_value()) {
    throw options.setting().error("needs either dataset or from_epoch");
  }
  options.skip("dataset");
  options.skip("from_epoch");
  if (single) {
    return {{1, *single}};
  }
  std::map<int64_t, Setting> templates;
  const Options by_epoch = several->options();
  for (const std::string& key : by_epoch.keys()) {
    const std::optional<int64_t> epoch = parse_count(key);
    if (!epoch || !templates.emplace(*epoch, by_epoch.at(key)).second) {
      throw by_epoch.error(key, "the keys must be different epochs, counted from 1");
    }
  }
  if (!templates.contains(1)) {
    throw several->error("needs a dataset for epoch 1");
  }
  return templates;
}

// `value` is what `setting.to_value()` gives.
void append_results(const Setting& setting, const Value& value, Value::List& results) {
  if (value.is_dict()) {
    for (const auto& [key, item] : value.as_dict()) {
      append_results(setting.options().at(key.as_string()), item, results);
    }
  } else if (value.is_list()) {
    const std::vector<Setting> items = setting.items();
    for (size_t i = 0; i < items.size(); ++i) {
      append_results(items[i], value.as_list()[i], results);
    }
  } else if (value.is_string()) {
    try {
      results.emplace_back(setting.formula({})(Variables{}));
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): this text is no expression.
    }
  }
}

// The options, and the results of their expressions, since 10 * epoch is spelt the same in every epoch.
Value identity_of(const Setting& filled_in) {
  const Value options = filled_in.to_value();
  Value::List parts;
  parts.push_back(options);
  append_results(filled_in, options, parts);
  return parts;
}

class VariableDataset final : public Source {
 public:
  VariableDataset(const Options& options, const OrderingOptions& ordering)
      : templates_(read_templates(options)),
        cache_size_(options.at_least("dataset_lru_cache_size", 1, 1)),
        handed_down_(ordering.only({}, "VariableDataset")) {
    if (const std::optional<Setting> period = options.find("period")) {
      period_ = period->at_least(1);
      if (const auto& [epoch, last] = *templates_.rbegin(); epoch > *period_) {
        warn_once("no_effect", "{}: is never used, as the count starts again after epoch {}", last.where(), *period_);
      }
    }
    schema_ = instance(1).schema();
  }

  Schema schema() const override { return *schema_; }
  CorpusPtr corpus(int64_t epoch) override { return instance(epoch).corpus(epoch); }
  Indices order(int64_t epoch, Shard worker) override { return instance(epoch).order(epoch, worker); }

 private:
  struct Open {
    Value identity;
    TemplateInstance instance;
  };

  Setting filled_in(int64_t epoch) const {
    const int64_t in_period = period_ ? (epoch - 1) % *period_ + 1 : epoch;
    return std::prev(templates_.upper_bound(in_period))->second.filled_in({{"epoch", in_period}});
  }

  TemplateInstance& instance(int64_t epoch) {
    const Value identity = identity_of(filled_in(epoch));
    const auto found = std::ranges::find(open_, identity, &Open::identity);
    if (found != open_.end()) {
      open_.splice(open_.begin(), open_, found);
    } else {
      // Closing first keeps the peak of memory down.
      if (std::ssize(open_) == cache_size_) {
        open_.pop_back();
      }
      // A fresh copy, since `identity_of` has counted every key of the other as read.
      open_.push_front({identity, TemplateInstance(filled_in(epoch), handed_down_, schema_)});
    }
    return open_.front().instance;
  }

  std::map<int64_t, Setting> templates_;
  int64_t cache_size_;
  OrderingOptions handed_down_;
  std::optional<int64_t> period_;
  std::optional<Schema> schema_;
  // The most recently used first.
  std::list<Open> open_;
};

}  // namespace

SourcePtr make_variable(const Options& options, const OrderingOptions& ordering) {
  return std::make_unique<VariableDataset>(options, ordering);
}

std::optional<Schema> describe_variable(const Options& options) {
  return describe_source(read_templates(options).at(1).filled_in({{"epoch", int64_t{1}}}).options());
}

}  // namespace rtrain::datasets
