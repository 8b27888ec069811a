#include "data/catalog.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/text.h"
#include "data/extern_data.h"
#include "data/source.h"

namespace rtrain {
namespace {

// A dataset with the schema that `extern_data` has completed.
class DeclaredDataset final : public Dataset {
 public:
  DeclaredDataset(SourcePtr source, Schema schema) : source_(std::move(source)), schema_(std::move(schema)) {}

  Schema schema() const override { return schema_; }
  Epoch open(int64_t epoch, Shard shard) override { return source_->open(epoch, shard); }

 private:
  SourcePtr source_;
  Schema schema_;
};

struct Entry {
  std::string name;
  Setting setting;
  bool sorted_by_default;
  std::unique_ptr<Dataset> dataset{};
};

}  // namespace

struct Catalog::State {
  Options root;
  std::vector<Entry> entries{};
  std::optional<ExternData> extern_data{};

  void add(const Options& parent, const std::string& name, bool sorted_by_default) {
    if (const std::optional<Setting> setting = parent.find(name)) {
      if (find(name) != nullptr) {
        throw setting->error("there is a top-level dataset of this name; choose another");
      }
      entries.push_back({name, *setting, sorted_by_default});
      parent.skip(name);
    }
  }

  Entry* find(const std::string& name) {
    const auto found = std::ranges::find(entries, name, &Entry::name);
    return found == entries.end() ? nullptr : &*found;
  }

  std::unique_ptr<Dataset> build(const Entry& entry) {
    const Options options = entry.setting.options();
    SourcePtr source = make_source(options, OrderingOptions(entry.sorted_by_default));
    options.reject_unread();
    if (!extern_data) {
      extern_data.emplace(root.child_or_empty("extern_data"));
    }
    // An evaluation set may come without targets.
    Schema schema = extern_data->apply(source->schema(), entry.name, entry.name == "train");
    return std::make_unique<DeclaredDataset>(std::move(source), std::move(schema));
  }
};

Catalog::Catalog(const Config& config) : state_(std::make_unique<State>(State{.root = config.root()})) {
  const Options& root = config.root();
  state_->add(root, "train", false);
  state_->add(root, "dev", true);
  state_->add(root, "eval", true);
  const Options others = root.child_or_empty("eval_datasets");
  for (const std::string& name : others.keys()) {
    state_->add(others, name, false);
  }
  root.skip("extern_data");
}

Catalog::~Catalog() = default;

bool Catalog::has(const std::string& name) const { return state_->find(name) != nullptr; }

std::vector<std::string> Catalog::names() const {
  std::vector<std::string> names;
  names.reserve(state_->entries.size());
  for (const Entry& entry : state_->entries) {
    names.push_back(entry.name);
  }
  return names;
}

Dataset& Catalog::get(const std::string& name) {
  Entry* entry = state_->find(name);
  if (entry == nullptr) {
    const std::vector<std::string> known = names();
    throw state_->root.setting().error("there is no dataset '{}'; the config has {}{}", name,
                                       known.empty() ? "none" : fmt::to_string(fmt::join(known, ", ")),
                                       suggestion(name, known));
  }
  if (!entry->dataset) {
    entry->dataset = state_->build(*entry);
  }
  return *entry->dataset;
}

}  // namespace rtrain
