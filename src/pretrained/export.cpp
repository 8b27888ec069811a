#include "pretrained/export.h"

#include "base/located.h"
#include "base/log.h"
#include "config/yaml_writer.h"
#include "formats/safetensors.h"
#include "ops/transfer.h"
#include "pretrained/family_export.h"
#include "pretrained/model_folder.h"
#include "pretrained/portable_config.h"
#include "runtime/parameters.h"

namespace rtrain {
namespace {

constexpr const char* kWeightsName = "model.safetensors";

// All that any command of the exported config needs.
std::vector<NamedParameter> load_for_export(Experiment& experiment, const CheckpointChoice& choice) {
  std::vector<std::string> nodes = experiment.output_nodes();
  for (const Metric& metric : experiment.scoring.metrics) {
    nodes.push_back(metric.search.as<std::string>());
  }
  load_for_inference(experiment, choice, experiment.network().plan(true, nodes), Network::Use::conversion);
  std::vector<NamedParameter> parameters = experiment.network().parameters();
  std::erase_if(parameters, [](const NamedParameter& named) { return named.parameter->is_low_rank_factor; });
  return parameters;
}

LazyTensors under_own_names(const std::vector<NamedParameter>& parameters) {
  LazyTensors tensors;
  for (const NamedParameter& named : parameters) {
    const auto read = [parameter = named.parameter] { return to_array(parameter->merged()); };
    tensors.push_back({named.name, std::make_shared<LazyTensor>(DType::float32, named.parameter->shape, read)});
  }
  return tensors;
}

}  // namespace

void export_model(Experiment& experiment, const CheckpointChoice& choice, const Path& output) {
  PendingFolder::check_is_free(output);
  const std::vector<NamedParameter> parameters = load_for_export(experiment, choice);
  const std::optional<FamilyExport> family = FamilyExport::of(experiment, parameters);

  PendingFolder folder(output);
  Value pretrained = Value::Dict{{"filename", kWeightsName}};
  if (family) {
    write_safetensors(folder.temporary() / kWeightsName, family->tensors());
    family->add_entries(pretrained);
  } else {
    write_safetensors(folder.temporary() / kWeightsName, under_own_names(parameters),
                      as_checkpoint_entries(model_labels(experiment)));
  }
  Value config = portable_config(experiment, folder);
  config.set("pretrained", pretrained);
  if (family) {
    family->write_description(folder);
  }
  located([] { return "the model cannot be exported"; }, [&] { complete_model_folder(folder, to_yaml(config)); });
  log::info("wrote {}", output / kModelConfigName);
}

}  // namespace rtrain
