#include "data/catalog.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/text.h"
#include "data/extern_data.h"
#include "data/fingerprint.h"
#include "data/source.h"

namespace rtrain {
namespace {

using ExpectedRates = std::map<std::string, ExpectedRate>;

// A dataset with the schema that `extern_data` and the network have completed.
class DeclaredDataset final : public Dataset {
 public:
  DeclaredDataset(SourcePtr source, Schema schema, std::string where, const ExpectedRates& rates)
      : source_(std::move(source)), schema_(std::move(schema)), where_(std::move(where)), rates_(rates) {}

  Schema schema() const override {
    Schema schema = schema_;
    for (auto& [key, field] : schema) {
      if (const auto rate = rates_.find(key); rate != rates_.end()) {
        field.expected_rate = rate->second;
      }
    }
    return schema;
  }

  Epoch open(int64_t epoch, Shard shard) override {
    Epoch result = source_->open(epoch, shard);
    for (std::string& omission : result.omissions) {
      omission = fmt::format("{}: {}", where_, omission);
    }
    return result;
  }

 private:
  SourcePtr source_;
  Schema schema_;
  std::string where_;
  const ExpectedRates& rates_;
};

// The place of a dataset's `only_if`, if that is null or false.
std::optional<std::string> unmet_condition(const Setting& dataset) {
  if (!dataset.is_map() || !dataset.options().has("only_if")) {
    return std::nullopt;
  }
  const std::optional<Setting> condition = dataset.options().find("only_if");
  const bool holds = condition && condition->to_value() != false;
  return holds ? std::nullopt : std::optional(dataset.options().where("only_if"));
}

struct CatalogEntry {
  std::string name;
  Setting setting;
  bool sorted_by_default;
  std::unique_ptr<Dataset> dataset{};
  // Empty until the dataset has been built or described.
  Schema schema{};
};

}  // namespace

struct Catalog::State {
  Options root;
  std::vector<CatalogEntry> entries{};
  std::optional<ExternData> extern_data{};
  ExpectedRates rates{};
  // The datasets that `only_if` leaves out, each with the place of that key.
  std::map<std::string, std::string> left_out{};

  void add(const Options& parent, const std::string& name, bool sorted_by_default) {
    if (const std::optional<Setting> setting = parent.find(name)) {
      if (find(name) != nullptr) {
        throw setting->error("there is a top-level dataset of this name; choose another");
      }
      parent.skip(name);
      if (const std::optional<std::string> unmet = unmet_condition(*setting)) {
        left_out[name] = *unmet;
      } else {
        entries.push_back({name, *setting, sorted_by_default});
      }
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
    if (left_out.contains(name)) {
      throw InputError(
          "{}: is not set, so there is no dataset '{}'; give its variable a value, as in --set vars.{}=FILE",
          left_out.at(name), name, name);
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

  // The model knows the labels of `train`, so they are compared even by a command that does not read it.
  void describe_training_set_beside(const CatalogEntry& entry) {
    CatalogEntry* train = find("train");
    if (train == nullptr || train == &entry || !train->schema.empty()) {
      return;
    }
    try {
      train->schema = describe_source(train->setting.options()).value_or(Schema{});
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): its files may be gone.
    }
  }

  // An evaluation set may come without targets, so only `train` needs every key.
  const Schema& complete(CatalogEntry& entry, Schema schema) {
    schema = declarations().apply(std::move(schema), entry.name, entry.name == "train");
    for (const CatalogEntry& other : entries) {
      for (const auto& [key, field] : other.schema) {
        if (const auto own = schema.find(key); &other != &entry && own != schema.end()) {
          check_same_labels(own->second, fmt::format("{}: the key '{}'", entry.setting.where(), key), field,
                            other.name);
        }
      }
    }
    return entry.schema = std::move(schema);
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
    state_->describe_training_set_beside(entry);
    const Schema& schema = state_->complete(entry, source->schema());
    entry.dataset = std::make_unique<DeclaredDataset>(std::move(source), schema, entry.setting.where(), state_->rates);
  }
  return *entry.dataset;
}

std::optional<Schema> Catalog::describe(const std::string& name) {
  CatalogEntry& entry = state_->at(name);
  if (entry.dataset) {
    return entry.dataset->schema();
  }
  const std::optional<Schema> schema = describe_source(entry.setting.options());
  if (!schema) {
    return std::nullopt;
  }
  state_->describe_training_set_beside(entry);
  return state_->complete(entry, *schema);
}

std::unique_ptr<Dataset> Catalog::open_bare(const std::string& name) {
  return make_source(state_->at(name).setting.options(), OrderingOptions());
}

const ExternData& Catalog::extern_data() { return state_->declarations(); }

void Catalog::expect_sample_rate(const std::string& key, const ExpectedRate& rate) { state_->rates[key] = rate; }

}  // namespace rtrain
