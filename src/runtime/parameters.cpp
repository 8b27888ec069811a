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

int64_t load_for_inference(Experiment& experiment, const CheckpointChoice& choice, const Plan& plan) {
  const std::optional<Checkpoint> checkpoint = read_chosen_checkpoint(experiment, choice);
  place_parameters(experiment.model(), Network::Use::inference);

  const std::vector<NamedParameter> required = parameters_for(experiment, plan);
  const auto supplied = load_weights(experiment.network().parameters(), checkpoint ? &*checkpoint : nullptr,
                                     preloads_for(experiment.preloads, Preload::When::inference), required,
                                     {known_vocabularies(experiment)});
  for (const NamedParameter& named : required) {
    if (!supplied.contains(named.name)) {
      const std::optional<RunFolder>& run = experiment.run.folder;
      throw InputError("there is no checkpoint{} to take {} from; train first, or name one with --checkpoint",
                       run ? fmt::format(" in {}", run->path()) : "", named.name);
    }
  }
  if (checkpoint) {
    log::info("loaded {}", checkpoint->model().description);
  }
  return checkpoint ? checkpoint->number("epoch") : 0;
}

std::vector<NamedParameter> load_for_training(Experiment& experiment, const Checkpoint* checkpoint, bool first_epoch) {
  place_parameters(experiment.model(), Network::Use::training);
  std::vector<NamedParameter> saved = model_parameters(experiment);
  const Preload::When when = first_epoch ? Preload::When::first_epoch : Preload::When::always;
  report_preloads_for_inference(experiment.preloads);
  const auto supplied =
      load_weights(experiment.network().parameters(), checkpoint, preloads_for(experiment.preloads, when), saved,
                   {known_vocabularies(experiment), first_epoch});
  experiment.model().network().initialize_missing(experiment.seed);

  const auto is_always_preloaded = [&](const NamedParameter& named) {
    return supplied.contains(named.name) && supplied.at(named.name);
  };
  for (const NamedParameter& named :
       experiment.scoring.datasets.empty() ? saved : parameters_for(experiment, experiment.evaluation_plan())) {
    if (!is_always_preloaded(named) && std::ranges::count(saved, named.name, &NamedParameter::name) == 0) {
      throw InputError(
          "only a search uses the node '{}', so it is not trained; give it weights by an entry of preload_from_files "
          "with `init_for_train: always`",
          named.node);
    }
  }
  std::erase_if(saved, is_always_preloaded);
  const auto is_rounded = [](const NamedParameter& named) {
    return named.parameter->role != Parameter::Role::other &&
           named.parameter->storage.type != ops::WeightsType::float32;
  };
  if (const auto count = std::ranges::count_if(saved, is_rounded); count > 0) {
    log::info("weights_dtype rounds {} frozen matrices, and checkpoints hold the rounded values", count);
  }
  return saved;
}

}  // namespace rtrain
