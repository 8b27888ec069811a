#include "pretrained/family_export.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "base/json.h"
#include "base/notice.h"
#include "checkpoint/checkpoint.h"
#include "formats/output_file.h"
#include "formats/text_file.h"
#include "ops/transfer.h"
#include "pretrained/family.h"

namespace rtrain {
namespace {

std::optional<TensorTransform> transform_of(const NamedParameter& named, const std::vector<MappingRule>& rules) {
  for (const MappingRule& rule : rules) {
    if (std::optional<TensorTransform> transform = rule.transform_for(named.name)) {
      return transform;
    }
  }
  return std::nullopt;
}

// The shape of the tensor that gives a parameter of this shape, if it is only renamed or transposed.
std::optional<Shape> shape_before(const TensorTransform& transform, Shape shape) {
  if (transform.kind == TensorTransform::Kind::take) {
    return shape;
  }
  if (transform.kind != TensorTransform::Kind::join || transform.inputs.size() != 1 || transform.flattens) {
    return std::nullopt;
  }
  Shape before = shape;
  for (size_t axis = 0; axis < transform.axis_order.size(); ++axis) {
    before.at(transform.axis_order[axis]) = shape.at(axis);
  }
  return shape_before(transform.inputs[0], before);
}

Value ids_by_label(const Vocabulary& vocabulary) {
  Value::Dict ids;
  for (int64_t id = 0; id < vocabulary.size(); ++id) {
    ids.emplace_back(vocabulary.label(id), id);
  }
  return ids;
}

}  // namespace

FamilyExport::FamilyExport(const Experiment& experiment, const Options& options)
    : experiment_(experiment),
      base_(experiment.preloads.back()),
      options_(options),
      original_(Checkpoint::read(base_.file).model(base_.checkpoint_key).tensors) {}

std::optional<FamilyExport> FamilyExport::of(const Experiment& experiment,
                                             const std::vector<NamedParameter>& parameters) {
  const Options pretrained = experiment.config.root().child_or_empty("pretrained");
  if (!pretrained.find("export")) {
    return std::nullopt;
  }
  FamilyExport family(experiment, pretrained.child("export"));
  if (const std::optional<std::string> obstacle = family.pair_up(parameters)) {
    warn_once("export_differs", "{}: {}, so the folder is for rtrain alone", pretrained.where("export"), *obstacle);
    return std::nullopt;
  }
  family.warn_of_changed_nodes();
  return family;
}

std::optional<std::string> FamilyExport::pair_up(const std::vector<NamedParameter>& parameters) {
  int64_t elements = 0;
  for (const NamedParameter& named : parameters) {
    const std::optional<TensorTransform> transform = transform_of(named, base_.rules);
    if (!transform) {
      return fmt::format("the imported model has no place for {}", named.name);
    }
    elements += element_count(named.parameter->shape);
    const std::vector<std::string> inputs = transform->names();
    for (const std::string& name : std::set(inputs.begin(), inputs.end())) {
      const auto stored = std::ranges::find(original_, name, &NamedLazyTensor::name);
      // Only a fresh parameter may differ from the original, as config.json then says.
      const std::optional<Shape> fresh =
          base_.fresh.match(named) ? shape_before(*transform, named.parameter->shape) : std::nullopt;
      if (!fresh && stored == original_.end()) {
        return fmt::format("the imported model has no {}", name);
      }
      shapes_[name] = fresh ? *fresh : stored->tensor->shape;
      readers_[name].push_back({named.parameter, *transform});
    }
  }
  const std::vector<std::string> keep = options_.strings("keep");
  for (const NamedLazyTensor& named : original_) {
    if (std::ranges::count(keep, named.name) > 0) {
      kept_.push_back(named);
    } else if (!readers_.contains(named.name) && !base_.ignores(named.name)) {
      return fmt::format("no parameter takes {} of the imported model", named.name);
    }
  }
  for (const auto& [name, shape] : shapes_) {
    elements -= element_count(shape);
  }
  return elements == 0 ? std::nullopt : std::optional("the parameters do not hold each imported number once");
}

// A transform only moves numbers about, so its gradient moves them back.
Array FamilyExport::restore(const std::string& tensor) const {
  const at::AutoGradMode with_gradients(true);
  const at::Tensor place = at::zeros(shapes_.at(tensor), at::kFloat).requires_grad_();
  const auto tensor_named = [&](const std::string& name) {
    return name == tensor ? place : at::zeros(shapes_.at(name), at::kFloat);
  };
  std::vector<at::Tensor> results, values;
  for (const auto& [parameter, transform] : readers_.at(tensor)) {
    results.push_back(transform.apply(tensor_named, at::kCPU));
    values.push_back(parameter->merged());
  }
  return to_array(torch::autograd::grad(results, {place}, values)[0]);
}

LazyTensors FamilyExport::tensors() const {
  LazyTensors all = kept_;
  for (const auto& entry : shapes_) {
    const auto read = [this, &entry] { return restore(entry.first); };
    all.push_back({entry.first, std::make_shared<LazyTensor>(DType::float32, entry.second, read)});
  }
  return all;
}

// config.json is copied, so `transformers` builds the original network whatever the config says now.
void FamilyExport::warn_of_changed_nodes() const {
  ModelFacts facts(base_.file.parent_path(), files_in_folder(base_.file.parent_path()));
  const Value original = Config::parse(render_model_config(facts)).resolved().at("network");
  const Value current = experiment_.config.resolved().at("network");
  for (const auto& [name, node] : original.as_dict()) {
    const Value* now = current.find(name);
    if (node.at("class") == "beam_search" || node.at("class") == "ctc_search" || now == nullptr) {
      continue;
    }
    for (const std::string& change : describe_changes(node, *now)) {
      const std::string key = change.substr(0, change.find(':'));
      if (key.find("drop") == std::string::npos && key != "trainable" && key != "from") {
        warn_once("export_differs", "network.{}.{}; `transformers` will not know of this change", name.as_string(),
                  change);
      }
    }
  }
}

void FamilyExport::add_entries(Value& pretrained) const {
  Value::List kept_names;
  for (const NamedLazyTensor& named : kept_) {
    kept_names.emplace_back(named.name);
  }
  const Options given = experiment_.config.root().child("pretrained");
  pretrained.set("ignore_params", std::move(kept_names));
  for (const char* key : {"export", "var_name_mapping"}) {
    pretrained.set(key, Config::resolved(given.at(key), {}));
  }
}

void FamilyExport::write_description(const PendingFolder& folder) const {
  const Path source = base_.file.parent_path();
  Value config = parse_json(read_text(source / "config.json"));
  // `from_pretrained` rounds the weights to this type.
  config.set("dtype", "float32");
  if (config.find("torch_dtype") != nullptr) {
    config.set("torch_dtype", "float32");
  }
  const Options changes = options_.child_or_empty("config");
  for (const std::string& key : changes.keys()) {
    const Value value = changes.at(key).to_value();
    config.set(key, value.is_string() ? Value(changes.get<int64_t>(key)) : value);
  }
  write_file(folder.temporary() / "config.json", to_indented_json(config) + "\n");

  if (const std::optional<Setting> key = options_.find("vocab_json");
      key && !std::filesystem::exists(folder.temporary() / "vocab.json")) {
    const auto field = experiment_.schema().find(key->as<std::string>());
    if (field == experiment_.schema().end() || !field->second.vocab) {
      throw key->error("expected a data key with a vocabulary");
    }
    write_file(folder.temporary() / "vocab.json", to_json(ids_by_label(*field->second.vocab)) + "\n");
  }
  options_.reject_unread();
  for (const std::string& name : description_files()) {
    if (std::filesystem::exists(source / name) && !std::filesystem::exists(folder.temporary() / name)) {
      folder.copy_in(source / name, name);
    }
  }
}

}  // namespace rtrain
