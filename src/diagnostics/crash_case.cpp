#include "diagnostics/crash_case.h"

#include "base/json.h"
#include "base/text.h"
#include "checkpoint/run_folder.h"
#include "formats/torch_file.h"

namespace rtrain {
namespace {

Value or_null(const std::optional<int64_t>& number) { return number ? Value(*number) : Value(); }

std::optional<int64_t> unless_null(const Value& value) {
  return value.is_null() ? std::nullopt : std::optional(value.as_int());
}

Value spec_to_value(const Spec& spec) {
  Value::List labels;
  for (int64_t id = 0; spec.label_name && id < spec.classes.value_or(0); ++id) {
    labels.emplace_back(replace_invalid_utf8(spec.label_name(id)));
  }
  return Value::Dict{{"kind", static_cast<int>(spec.kind)}, {"frame_shape", Value::list_of(spec.frame_shape)},
                     {"has_time", spec.has_time},           {"classes", or_null(spec.classes)},
                     {"labels", std::move(labels)},         {"bos_label", or_null(spec.bos_label)},
                     {"eos_label", or_null(spec.eos_label)}};
}

Spec spec_from_value(const Value& value) {
  Spec spec{.kind = static_cast<Spec::Kind>(value.at("kind").as_int()),
            .frame_shape = value.at("frame_shape").as_ints(),
            .has_time = value.at("has_time").as_bool(),
            .classes = unless_null(value.at("classes")),
            .bos_label = unless_null(value.at("bos_label")),
            .eos_label = unless_null(value.at("eos_label"))};

  if (const auto labels = std::make_shared<Value::List>(value.at("labels").as_list()); !labels->empty()) {
    spec.label_name = [labels](int64_t id) { return labels->at(id).as_string(); };
  }
  return spec;
}

}  // namespace

CrashCase CrashCase::read(const Path& folder) {
  const Path file = folder / kFile;
  if (!std::filesystem::exists(file) && std::filesystem::exists(folder / "report.json")) {
    throw InputError("{} holds no batch to replay: the failure was a fatal signal, or came while reading data", folder);
  }
  const Value content = read_torch_file(file);
  require_known_format(content, file);
  try {
    CrashCase crash;
    crash.batch = Batch::from_value(content.at("batch"));
    crash.pass = {content.at("training").as_bool(), content.at("epoch").as_int(), content.at("step").as_int(),
                  static_cast<uint64_t>(content.at("key").as_int())};
    crash.with_losses = content.at("with_losses").as_bool();
    crash.values = content.at("values").as_strings();
    crash.device = content.at("device").as_string();
    const Value* from_training_run = content.find("from_training_run");
    crash.from_training_run = crash.pass.training || (from_training_run != nullptr && from_training_run->as_bool());
    crash.config_file = content.at("config_file").as_string();
    crash.config = parse_json(content.at("config").as_string());
    for (const auto& [key, spec] : content.at("specs").as_dict()) {
      crash.specs[key.as_string()] = spec_from_value(spec);
    }
    return crash;
  } catch (const InputError& error) {
    throw InputError("{}: not the batch of a crash report: {}", file, error.what());
  }
}

void CrashCase::write(const Path& folder) const {
  Value::Dict stored_specs;
  for (const auto& [key, spec] : specs) {
    stored_specs.emplace_back(key, spec_to_value(spec));
  }
  write_torch_file(folder / kFile, Value::Dict{{"format_version", kFormatVersion},
                                               {"batch", batch.to_value()},
                                               {"training", pass.training},
                                               {"epoch", pass.epoch},
                                               {"step", pass.step},
                                               {"key", pass.key},
                                               {"with_losses", with_losses},
                                               {"values", Value::list_of(values)},
                                               {"device", device},
                                               {"from_training_run", from_training_run},
                                               {"config_file", config_file.string()},
                                               {"config", to_json(config)},
                                               {"specs", std::move(stored_specs)}});
}

}  // namespace rtrain
