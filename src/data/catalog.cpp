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

struct CatalogEntry {
  std::string name;
  Setting setting;
  bool sorted_by_default;
  std::unique_ptr<Dataset> dataset{};
};

}  // namespace

struct Catalog::State {
  Options root;
  std::vector<CatalogEntry> entries{};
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

  CatalogEntry* find(const std::string& name) {
    const auto found = std::ranges::find(entries, name, &CatalogEntry::name);
    return found == entries.end() ? nullptr : &*found;
  }

  CatalogEntry& at(const std::string& name) {
    if (CatalogEntry* entry = find(name)) {
      return *entry;
    }
    const std::vector<std::string> known = names();
    throw root.setting().error("there is no dataset '{}'; the config has {}{}", name,
                               known.empty() ? "none" : fmt::to_string(fmt::join(known, ", ")),
                               suggestion(name, known));
  }

  std::vector<std::string> names() const {
    std::vector<std::string> result(entries.size());
    std::ranges::transform(entries, result.begin(), &CatalogEntry::name);
    return result;
  }

  const ExternData& declarations() {
    if (!extern_data) {
      extern_data.emplace(root.child_or_empty("extern_data"));
    }
    return *extern_data;
  }

  // An evaluation set may come without targets, so only `train` needs every key.
  Schema completed(Schema schema, const std::string& name) {
    return declarations().apply(std::move(schema), name, name == "train");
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

std::vector<std::string> Catalog::names() const { return state_->names(); }

Dataset& Catalog::get(const std::string& name) {
  CatalogEntry& entry = state_->at(name);
  if (!entry.dataset) {
    const Options options = entry.setting.options();
    SourcePtr source = make_source(options, OrderingOptions(entry.sorted_by_default));
    options.reject_unread();
    Schema schema = state_->completed(source->schema(), name);
    entry.dataset = std::make_unique<DeclaredDataset>(std::move(source), std::move(schema));
  }
  return *entry.dataset;
}

std::optional<Schema> Catalog::describe(const std::string& name) {
  const CatalogEntry& entry = state_->at(name);
  if (entry.dataset) {
    return entry.dataset->schema();
  }
  const std::optional<Schema> schema = describe_source(entry.setting.options());
  return schema ? std::optional(state_->completed(*schema, name)) : std::nullopt;
}

const ExternData& Catalog::extern_data() { return state_->declarations(); }

}  // namespace rtrain
