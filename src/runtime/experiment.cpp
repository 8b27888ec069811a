#include "runtime/experiment.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "base/take.h"

namespace rtrain {
namespace {

// `lead` first, and `train`, which is the slowest to open, last.
std::vector<std::string> by_preference(const Catalog& catalog, const std::string& lead) {
  std::vector<std::string> names = catalog.names();
  std::ranges::stable_partition(names, [](const std::string& name) { return name != "train"; });
  std::ranges::stable_partition(names, [&](const std::string& name) { return name == lead; });
  return names;
}

// Lets dim(KEY) open datasets until one has the key.
void provide_dims(const Config& config, Catalog& catalog, const std::string& lead) {
  const auto opening = std::make_shared<bool>(false);
  config.set_dims([&catalog, lead, opening](const std::string& key) -> std::optional<int64_t> {
    // A dataset's own options cannot depend on dim().
    if (std::exchange(*opening, true)) {
      return std::nullopt;
    }
    std::optional<int64_t> dim;
    for (const std::string& name : by_preference(catalog, lead)) {
      if (const Schema schema = catalog.get(name).schema(); schema.contains(key)) {
        dim = schema.at(key).dim();
        break;
      }
    }
    *opening = false;
    return dim;
  });
}

std::string choose_lead(const Config& config, Catalog& catalog, const std::string& wanted) {
  if (catalog.names().empty()) {
    throw config.root().error("train", "the config has no dataset; the network takes its input sizes from one");
  }
  std::string lead = wanted.empty() ? by_preference(catalog, "").front() : wanted;
  provide_dims(config, catalog, lead);
  return lead;
}

int64_t choose_epoch(const Settings& settings, const std::string& choice, const std::set<int64_t>& epochs) {
  if (choice == "last") {
    return *epochs.rbegin();
  }
  if (choice == "best") {
    const std::vector<int64_t> ranked = settings.ranking.best_first(settings.read_history(), epochs);
    if (ranked.empty()) {
      throw InputError("no checkpoint in {} has scores, so none is the best", settings.run->path());
    }
    return ranked.front();
  }
  const std::optional<int64_t> epoch = parse_integer(choice);
  if (!epoch || !epochs.contains(*epoch)) {
    throw InputError("--epoch {}: expected best, last or an epoch that has a checkpoint: {}", choice,
                     fmt::join(epochs, ", "));
  }
  return *epoch;
}

std::optional<Checkpoint> read_chosen(const Settings& settings, const CheckpointChoice& choice) {
  if (!choice.file.empty()) {
    return Checkpoint::read(choice.file);
  }
  std::set<int64_t> epochs = settings.run ? settings.run->epochs_with_model() : std::set<int64_t>{};
  if (epochs.empty() && choice.epoch != "last") {
    throw InputError("--epoch {}: the config's `model` has no checkpoint yet", choice.epoch);
  }
  for (; !epochs.empty(); epochs.erase(*epochs.rbegin())) {
    try {
      return Checkpoint::read(settings.run->model(choose_epoch(settings, choice.epoch, epochs)));
    } catch (const InputError& error) {
      if (choice.epoch != "last" || epochs.size() == 1) {
        throw;
      }
      log::warning("{}; taking the checkpoint before it", error.what());
    }
  }
  return std::nullopt;
}

}  // namespace

Experiment::Experiment(const ConfigSource& source, const std::string& dataset, const RankPlace& place)
    : config_file_(source.file),
      config_(Config::load(source.file, source.assignments)),
      catalog_(config_),
      lead_(choose_lead(config_, catalog_, dataset)),
      settings_(config_.root(), catalog_.names()),
      schema_(catalog_.get(lead_).schema()) {
  const Device device(settings_.device, place);
  try {
    build_model(device);
  } catch (const InputError& first) {
    // A test set may lack the targets that the network names.
    try {
      for (const std::string& name : by_preference(catalog_, lead_)) {
        schema_.merge(catalog_.get(name).schema());
      }
    } catch (const InputError& error) {
      throw InputError("{}\n  in case a data key is missing, the other datasets were tried: {}", first.what(),
                       error.what());
    }
    build_model(device);
  }
  config_.root().reject_unread();
}

void Experiment::build_model(const Device& device) {
  model_ = std::make_unique<Model>(config_.root(), specs_of(schema_), device);
  check_outputs_and_metrics();
}

void Experiment::check_outputs_and_metrics() const {
  for (const auto& [name, setting] : settings_.outputs) {
    if (!schema_.contains(setting.as<std::string>())) {
      network().spec_of(setting);
    }
  }
  for (const Metric& metric : settings_.metrics) {
    const std::optional<Spec::Search> search = network().spec_of(metric.search).search;
    if (!search || search->vocab_of.empty()) {
      throw metric.search.error("a metric compares text, so this must be a search with `vocab_of`");
    }
    const auto target = schema_.find(metric.target.as<std::string>());
    if (target == schema_.end() || (!target->second.vocab && target->second.dtype != DType::string)) {
      throw metric.target.error("expected a data key with a vocabulary or with text; the keys are {}",
                                fmt::join(std::views::keys(schema_), ", "));
    }
  }
}

Plan Experiment::evaluation_plan() const {
  std::vector<std::string> searches;
  searches.reserve(settings_.metrics.size());
  for (const Metric& metric : settings_.metrics) {
    searches.push_back(metric.search.as<std::string>());
  }
  return network().plan(true, searches);
}

std::vector<std::string> Experiment::output_nodes() const {
  std::vector<std::string> nodes;
  for (const auto& [name, setting] : settings_.outputs) {
    if (const auto node = setting.as<std::string>(); !schema_.contains(node)) {
      nodes.push_back(node);
    }
  }
  return nodes;
}

void Experiment::require_keys(const Plan& plan, const Schema& schema, const std::string& dataset) const {
  const Specs given = specs_of(schema);
  for (const std::string& key : plan.data_keys()) {
    if (!given.contains(key)) {
      throw InputError("the network needs the data key '{}', but {} has only {}", key, dataset,
                       fmt::join(std::views::keys(schema), ", "));
    }
    const Spec& expected = model_->specs().at(key);
    if (given.at(key).describe() != expected.describe()) {
      throw InputError("the data key '{}' is {} in {}, but {} in {}", key, given.at(key).describe(), dataset,
                       expected.describe(), lead_);
    }
  }
}

void Experiment::check_trainable() {
  if (std::ranges::none_of(network().losses(), &LossInfo::trains)) {
    throw config_.root().error("losses", "training needs a loss that is not as_error and whose scale is not 0");
  }
  if (!settings_.optimizer) {
    throw config_.root().error("optimizer", "training needs one, such as `optimizer: {{class: adamw}}`");
  }
  require_keys(network().plan(true, {}), catalog_.get("train").schema(), "train");
  for (const std::string& name : settings_.scored_datasets) {
    require_keys(evaluation_plan(), catalog_.get(name).schema(), name);
  }
}

std::vector<NamedParameter> Experiment::model_parameters() const { return parameters_for(network().plan(true, {})); }

std::vector<NamedParameter> Experiment::parameters_for(const Plan& plan) const {
  std::vector<std::string> searches, others;
  for (const auto& [name, setting] : settings_.outputs) {
    if (const auto node = setting.as<std::string>(); !schema_.contains(node)) {
      (network().spec_of(setting).search ? searches : others).push_back(node);
    }
  }
  const Plan searching = network().plan(false, searches);
  const Plan scoring = evaluation_plan();
  const Plan modelling = network().plan(true, others);
  std::vector<NamedParameter> parameters = network().parameters();
  std::erase_if(parameters, [&](const NamedParameter& named) {
    const auto in = [&](const Plan& candidate) { return candidate.nodes().contains(named.node); };
    return (in(searching) || in(scoring)) && !in(modelling) && !in(plan);
  });
  return parameters;
}

int64_t Experiment::load_for_inference(const CheckpointChoice& choice, const Plan& plan) {
  const std::optional<Checkpoint> checkpoint = read_chosen(settings_, choice);
  model_->network().place(model_->device().get(), model_->device().compute_type(), Network::Use::inference);

  const std::vector<NamedParameter> required = parameters_for(plan);
  const auto supplied = load_weights(network().parameters(), checkpoint ? &*checkpoint : nullptr,
                                     preloads_for(settings_.preloads, Preload::When::inference), required);
  for (const NamedParameter& named : required) {
    if (!supplied.contains(named.name)) {
      throw InputError("there is no checkpoint{} to take {} from; train first, or name one with --checkpoint",
                       settings_.run ? fmt::format(" in {}", settings_.run->path()) : "", named.name);
    }
  }
  if (checkpoint) {
    log::info("loaded {}", checkpoint->file);
  }
  return checkpoint ? checkpoint->number("epoch") : 0;
}

std::vector<NamedParameter> Experiment::load_for_training(const Checkpoint* checkpoint, bool first_epoch) {
  model_->network().place(model_->device().get(), model_->device().compute_type(), Network::Use::training);
  std::vector<NamedParameter> saved = model_parameters();
  const auto supplied = load_weights(
      network().parameters(), checkpoint,
      preloads_for(settings_.preloads, first_epoch ? Preload::When::first_epoch : Preload::When::always), saved);
  model_->network().initialize_missing(settings_.seed);
  const auto is_fixed = [&](const NamedParameter& named) {
    return supplied.contains(named.name) && supplied.at(named.name);
  };
  for (const NamedParameter& named : settings_.scored_datasets.empty() ? saved : parameters_for(evaluation_plan())) {
    if (!is_fixed(named) && std::ranges::count(saved, named.name, &NamedParameter::name) == 0) {
      throw InputError(
          "only a search uses the node '{}', so it is not trained; give it weights by an entry of preload_from_files "
          "with `init_for_train: always`",
          named.node);
    }
  }
  std::erase_if(saved, is_fixed);
  return saved;
}

DataSettings read_data_settings(const Config& config, Catalog& catalog, const std::string& dataset) {
  provide_dims(config, catalog, dataset);
  const Settings settings(config.root(), catalog.names());
  Network::skip_options(config.root());
  catalog.get(dataset);
  config.root().reject_unread();
  return {dataset == "train" ? settings.train_batching : settings.evaluation_batching, settings.rng("data"),
          settings.loader_threads};
}

std::vector<Path> choose_checkpoints(const ConfigSource& source, int64_t count, bool best) {
  const Config config = Config::load(source.file, source.assignments);
  Catalog catalog(config);
  provide_dims(config, catalog, "");
  const Settings settings(config.root(), catalog.names());
  const RunFolder run(config.root().path("model"));
  Network::skip_options(config.root());
  config.root().reject_unread();
  const std::set<int64_t> existing = run.epochs_with_model();
  const std::vector<int64_t> epochs = best ? settings.ranking.best_first(settings.read_history(), existing)
                                           : std::vector(existing.rbegin(), existing.rend());
  if (std::ssize(epochs) < count) {
    throw InputError("{} has only {} such checkpoints, not {}", run.path(), epochs.size(), count);
  }
  std::vector<Path> files;
  for (const int64_t epoch : std::span(epochs).first(count)) {
    files.push_back(run.model(epoch));
  }
  return files;
}

}  // namespace rtrain
