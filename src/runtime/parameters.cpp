#include "runtime/parameters.h"

#include <algorithm>

#include "base/log.h"
#include "base/notice.h"
#include "checkpoint/weights.h"

namespace rtrain {
namespace {

// The model's parameters, and the ones that the plan needs besides.
std::vector<NamedParameter> parameters_for(const Experiment& experiment, const Plan& plan) {
  const Network& network = experiment.network();
  std::vector<std::string> searches, others;
  for (const auto& [name, setting] : experiment.outputs) {
    if (const auto node = setting.as<std::string>(); !experiment.schema().contains(node)) {
      (network.spec_of(setting).search ? searches : others).push_back(node);
    }
  }
  const Plan searching = network.plan(false, searches);
  const Plan scoring = experiment.evaluation_plan();
  const Plan modelling = network.plan(true, others);
  std::vector<NamedParameter> parameters = network.parameters();
  std::erase_if(parameters, [&](const NamedParameter& named) {
    const auto in = [&](const Plan& candidate) { return candidate.nodes().contains(named.node); };
    return (in(searching) || in(scoring)) && !in(modelling) && !in(plan);
  });
  return parameters;
}

void place_parameters(Model& model, Network::Use use) {
  model.network().place(model.device().get(), model.device().compute_type(), use);
}

Vocabularies known_vocabularies(const Experiment& experiment) {
  Vocabularies vocabularies;
  for (const auto& [key, field] : experiment.schema()) {
    if (field.vocab) {
      vocabularies[key] = field.vocab;
    }
  }
  return vocabularies;
}

// No file need have them before training, as their start values change nothing.
std::vector<NamedParameter> without_low_rank_factors(std::vector<NamedParameter> parameters) {
  std::erase_if(parameters, [](const NamedParameter& named) { return named.parameter->is_low_rank_factor; });
  return parameters;
}

std::set<std::string> trained_names(const Experiment& experiment) {
  std::set<std::string> names;
  for (const NamedParameter& named : model_parameters(experiment)) {
    if (named.parameter->trainable || (named.parameter->is_buffer && !named.parameter->is_frozen)) {
      names.insert(named.name);
    }
  }
  return names;
}

// Low-rank terms mean something else with another scale or on other weights, and their shapes show neither.
Value::Dict lora_record(const Network& network, const LoadedWeights& loaded) {
  for (const NamedParameter& named : network.parameters()) {
    if (named.parameter->low_rank) {
      return {{"lora_scale", named.parameter->low_rank->scale}, {"base_fingerprint", loaded.base_fingerprint}};
    }
  }
  return {};
}

void compare_lora_records(const Checkpoint& checkpoint, const Value::Dict& record) {
  for (const auto& [key, current] : record) {
    const Value* stored = checkpoint.content.outline().find(key);
    if (stored == nullptr || *stored == current) {
      continue;
    }
    if (key == "lora_scale") {
      throw InputError("{} was trained with a LoRA alpha of {} times the rank, but the config has {} times",
                       checkpoint.file, stored->as_number(), current.as_number());
    }
    warn_once("base_changed", "{}: its low-rank terms were trained on other weights than the config starts from",
              checkpoint.file);
  }
}

void report_preloads_for_inference(const std::vector<Preload>& preloads) {
  for (const Preload& preload : preloads) {
    if (preload.when == Preload::When::inference && preload.states_when) {
      log::info("{} is not used in training", preload.where);
    } else if (preload.when == Preload::When::inference) {
      warn_once("preload_not_used",
                "{}: training does not use this entry; set `init_for_train: true` to start from it, or `false` if it "
                "is only for the other commands",
                preload.where);
    }
  }
}

}  // namespace

std::vector<NamedParameter> model_parameters(const Experiment& experiment) {
  return parameters_for(experiment, experiment.network().plan(true, {}));
}

LabelFingerprints model_labels(const Experiment& experiment) {
  const Plan plan = experiment.network().plan(true, {});
  Vocabularies vocabularies = known_vocabularies(experiment);
  std::erase_if(vocabularies, [&](const auto& entry) { return !plan.data_keys().contains(entry.first); });
  return fingerprints_of(vocabularies);
}

int64_t load_for_inference(Experiment& experiment, const CheckpointChoice& choice, const Plan& plan, Network::Use use) {
  const std::optional<Checkpoint> checkpoint = read_chosen_checkpoint(experiment, choice);
  place_parameters(experiment.model(), use);
  const std::vector<NamedParameter> required = without_low_rank_factors(parameters_for(experiment, plan));
  const LoadedWeights loaded = load_weights(experiment.network().parameters(), checkpoint ? &*checkpoint : nullptr,
                                            preloads_for(experiment.preloads, Preload::When::inference), required,
                                            {known_vocabularies(experiment), false, trained_names(experiment)});
  for (const NamedParameter& named : required) {
    if (!loaded.origins.contains(named.name)) {
      const std::optional<RunFolder>& run = experiment.run.folder;
      throw InputError("there is no checkpoint{} to take {} from; train first, or name one with --checkpoint",
                       run ? fmt::format(" in {}", run->path()) : "", named.name);
    }
  }
  experiment.model().network().initialize_missing(experiment.seed, /*only_low_rank=*/true);
  if (checkpoint) {
    compare_lora_records(*checkpoint, lora_record(experiment.network(), loaded));
    log::info("loaded {}", checkpoint->model().description);
  }
  return checkpoint ? checkpoint->number("epoch") : 0;
}

void check_pretrained(const Experiment& experiment) {
  const Preload& base = experiment.preloads.back();
  const std::vector<NamedParameter> required = model_parameters(experiment);
  const LoadedWeights found = load_weights(experiment.network().parameters(), nullptr, {base}, required,
                                           {.vocabularies = known_vocabularies(experiment), .only_checks = true});
  for (const NamedParameter& named : required) {
    if (!found.origins.contains(named.name) && !base.fresh.match(named)) {
      throw InputError("{} has nothing for the parameter {}", base.file, named.name);
    }
  }
}

TrainingStart load_for_training(Experiment& experiment, const Checkpoint* checkpoint, bool first_epoch) {
  using enum LoadedWeights::Origin;
  place_parameters(experiment.model(), Network::Use::training);
  std::vector<NamedParameter> saved = model_parameters(experiment);
  const Preload::When when = first_epoch ? Preload::When::first_epoch : Preload::When::always;
  report_preloads_for_inference(experiment.preloads);
  const LoadedWeights loaded = load_weights(experiment.network().parameters(), checkpoint,
                                            preloads_for(experiment.preloads, when), without_low_rank_factors(saved),
                                            {known_vocabularies(experiment), first_epoch, trained_names(experiment)});
  experiment.model().network().initialize_missing(experiment.seed);
  Value::Dict record = lora_record(experiment.network(), loaded);
  if (checkpoint != nullptr) {
    compare_lora_records(*checkpoint, record);
  }

  for (const NamedParameter& named : without_low_rank_factors(
           experiment.scoring.datasets.empty() ? saved : parameters_for(experiment, experiment.evaluation_plan()))) {
    if (!loaded.has(named.name, always) && !loaded.has(named.name, base) &&
        std::ranges::count(saved, named.name, &NamedParameter::name) == 0) {
      throw InputError(
          "only a search uses the node '{}', so it is not trained; give it weights by an entry of preload_from_files "
          "with `init_for_train: always`",
          named.node);
    }
  }
  const bool has_lora = experiment.network().has_lora();
  std::erase_if(saved, [&](const NamedParameter& named) {
    return loaded.has(named.name, always) || (has_lora && named.parameter->is_frozen && loaded.has(named.name, base));
  });
  const auto stays_random = [&](const NamedParameter& named) {
    return named.parameter->is_frozen && !loaded.origins.contains(named.name);
  };
  if (const auto found = std::ranges::find_if(saved, stays_random); found != saved.end() && has_lora) {
    warn_once("untrained_base",
              "{}: no file has {}, so it stays at its start values, which checkpoints hold too; lora.also_train would "
              "train it",
              experiment.config.root().where("lora"), found->name);
  }
  const auto is_rounded = [](const NamedParameter& named) {
    return named.parameter->role != Parameter::Role::other &&
           named.parameter->storage.type != ops::WeightsType::float32;
  };
  if (const auto count = std::ranges::count_if(saved, is_rounded); count > 0) {
    log::info("weights_dtype rounds {} frozen matrices, and checkpoints hold the rounded values", count);
  }
  return {std::move(saved), std::move(record)};
}

}  // namespace rtrain
