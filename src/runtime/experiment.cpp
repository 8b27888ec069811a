#include "runtime/experiment.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/json.h"
#include "base/notice.h"
#include "base/text.h"
#include "graph/definitions.h"

namespace rtrain {
namespace {

// An argument can stand in any text or expression, so only one that is mentioned nowhere is sure to be idle.
void warn_of_idle_block_arguments(const Config& config) {
  const Value resolved = config.resolved();
  const Value* blocks = resolved.find("blocks");
  if (blocks == nullptr || !blocks->is_dict()) {
    return;
  }
  for (const auto& [name, block] : blocks->as_dict()) {
    const Value* network = block.is_dict() ? block.find("network") : nullptr;
    if (network == nullptr || !network->is_dict()) {
      continue;
    }
    const Options arguments = config.root().child("blocks").child(name.as_string()).child_or_empty("arguments");
    const Value* vars = resolved.find("vars");
    const std::string text = to_json(block) + (vars != nullptr ? to_json(*vars) : "");
    for (const std::string& argument : arguments.keys()) {
      // Its declaration is one mention.
      if (text.find(argument) == text.rfind(argument)) {
        warn_once("no_effect", "{}: has no effect, because the block does not use it", arguments.where(argument));
      }
    }
  }
}

}  // namespace

Experiment::Experiment(const ConfigSource& config_source, const std::optional<std::string>& dataset,
                       const RankPlace& place)
    : Setup(config_source, dataset) {
  data_keys.find_first();
  if (catalog.names().empty() && schema().empty()) {
    throw config.root().error(
        "train", "the config has no dataset and no extern_data; the network takes its input sizes from one");
  }
  for (const Metric& metric : scoring.metrics) {
    data_keys.find(metric.target.as<std::string>());
  }
  const Device target(device, place);
  while (!try_to_build(target)) {
  }
  warn_of_idle_block_arguments(config);
  for (const Assumption& rate : network().sample_rates()) {
    if (schema().contains(rate.origin)) {
      data_keys.expect_sample_rate(rate.origin, rate.value, rate.where);
    }
  }
}

// Only the network knows which of its options name data keys, and a test set may lack the targets among them.
bool Experiment::try_to_build(const Device& target) {
  const Schema given = schema();
  try {
    model_ = std::make_unique<Model>(config.root(), specs_of(given), target);
    check_outputs_and_metrics();
    return true;
  } catch (const UnknownName& unknown) {
    try {
      if (!given.contains(unknown.name) && data_keys.find(unknown.name) != nullptr) {
        return false;
      }
    } catch (const InputError& error) {
      throw InputError("{}\n  in case a data key is missing, the other datasets were tried: {}", unknown.what(),
                       error.what());
    }
    throw;
  }
}

void Experiment::check_outputs_and_metrics() const {
  for (const auto& [name, setting] : outputs) {
    if (!schema().contains(setting.as<std::string>())) {
      network().spec_of(setting);
    }
  }
  for (const Metric& metric : scoring.metrics) {
    const std::optional<Spec::Search> search = network().spec_of(metric.search).search;
    if (!search || search->vocab_of.empty()) {
      throw metric.search.error("a metric compares text, so this must be a search with `vocab_of`");
    }
    const auto target = schema().find(metric.target.as<std::string>());
    if (target == schema().end() || (!target->second.vocab && target->second.dtype != DType::string)) {
      throw metric.target.error("expected a data key with a vocabulary or with text; the keys are {}",
                                fmt::join(std::views::keys(schema()), ", "));
    }
  }
}

Plan Experiment::evaluation_plan() const {
  std::vector<std::string> searches;
  searches.reserve(scoring.metrics.size());
  for (const Metric& metric : scoring.metrics) {
    searches.push_back(metric.search.as<std::string>());
  }
  return network().plan(true, searches);
}

std::vector<std::string> Experiment::output_nodes() const {
  std::vector<std::string> nodes;
  for (const auto& [name, setting] : outputs) {
    if (const auto node = setting.as<std::string>(); !schema().contains(node)) {
      nodes.push_back(node);
    }
  }
  return nodes;
}

void Experiment::require_keys(const Plan& plan, const Schema& given, const std::string& dataset) const {
  const Specs specs = specs_of(given);
  for (const std::string& key : plan.data_keys()) {
    if (!specs.contains(key)) {
      throw InputError("the network needs the data key '{}', but {} has only {}", key, dataset,
                       fmt::join(std::views::keys(given), ", "));
    }
    const Spec& expected = model_->specs().at(key);
    if (specs.at(key).describe() != expected.describe()) {
      throw InputError("the data key '{}' is {} in {}, but {} in {}", key, specs.at(key).describe(), dataset,
                       expected.describe(), data_keys.origin(key));
    }
  }
}

void Experiment::require_known_measure() const {
  std::vector<std::string> names;
  for (const std::string& dataset : catalog.names()) {
    for (const std::string& name : scoring.score_names(dataset, network().losses())) {
      if (std::ranges::count(names, name) > 0) {
        throw config.root().error("metrics", "two scores would be named {}; rename a metric or a dataset", name);
      }
      names.push_back(name);
    }
  }
  const std::string& measure = scoring.ranking.measure;
  std::string_view stem = measure;
  for (const std::string_view ending : {":too_short", ":long_enough"}) {
    stem.remove_suffix(stem.ends_with(ending) ? ending.size() : 0);
  }
  // A config whose evaluation sets were taken out for a trial still names their score.
  const bool set_is_absent = scoring.datasets.empty() && measure.starts_with("dev_") && !catalog.has("dev");
  if (!measure.empty() && !set_is_absent && std::ranges::count(names, stem) == 0) {
    const std::string near = suggestion(measure, names);
    throw config.root().error("learning_rate_control_error_measure", "there is no score named '{}'{}", excerpt(measure),
                              near.empty() ? fmt::format("; the scores are {}", fmt::join(names, ", ")) : near);
  }
}

}  // namespace rtrain
