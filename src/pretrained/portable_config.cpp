#include "pretrained/portable_config.h"

#include <algorithm>

#include "base/json.h"
#include "config/scope.h"
#include "data/audio_reader.h"
#include "pretrained/model_folder.h"

namespace rtrain {
namespace {

// Stands before a file's number until it is known which files are needed. No config has it.
constexpr std::string_view kFileMark = "\U0010FFFD";

bool contains_text(const Value& value, std::string_view part) {
  if (value.is_dict()) {
    return std::ranges::any_of(value.as_dict(), [&](const auto& entry) { return contains_text(entry.second, part); });
  }
  if (value.is_list()) {
    return std::ranges::any_of(value.as_list(), [&](const Value& item) { return contains_text(item, part); });
  }
  return value.is_string() && value.as_string().find(part) != std::string::npos;
}

// Gives null if the key was not there.
Value take_out(Value& dict, const std::string& key) {
  const Value* found = dict.find(key);
  Value taken = found != nullptr ? *found : Value();
  std::erase_if(dict.as_dict(), [&](const auto& entry) { return entry.first == key; });
  return taken;
}

Value or_empty(const Value& dict) { return dict.is_dict() ? dict : Value::Dict{}; }

// The name in `only_if: "${name}"`.
std::optional<std::string> switch_of(const Value& dataset) {
  const Value* condition = dataset.is_dict() ? dataset.find("only_if") : nullptr;
  if (condition == nullptr || !condition->is_string()) {
    return std::nullopt;
  }
  const std::vector<config::Piece> pieces = config::split_references(condition->as_string());
  return pieces.size() == 1 && pieces[0].is_reference ? std::optional(pieces[0].text) : std::nullopt;
}

// For a vocabulary of words that a dataset has found among its own files.
Value listed_vocabulary(const Vocabulary& vocabulary) {
  Value::List labels;
  for (int64_t id = 0; id < vocabulary.size(); ++id) {
    labels.emplace_back(config::escape_references(vocabulary.label(id)));
  }
  return Value::Dict{{"labels", std::move(labels)},
                     {"unknown_label", vocabulary.unknown_id() ? Value(*vocabulary.unknown_id()) : Value()},
                     {"seq_postfix", Value::list_of(vocabulary.encode("", nullptr))}};
}

class PortableConfig {
 public:
  PortableConfig(const Experiment& experiment, const PendingFolder& folder)
      : experiment_(experiment),
        folder_(folder),
        mark_file_([this](const Path& file) {
          files_.push_back(file);
          return fmt::format("{}{}", kFileMark, files_.size() - 1);
        }),
        config_(experiment.config.resolved(mark_file_)),
        vars_(or_empty(take_out(config_, "vars"))) {}

  Value make() {
    for (const char* key : {"model", "learning_rate_file", "preload_from_files", "import_model_train_epoch1",
                            "pretrained", "lora", "eval_datasets", "score_datasets"}) {
      take_out(config_, key);
    }
    leave_out_corpora();
    declare_data_keys();
    if (Value::Dict used = used_vars(); !used.empty()) {
      config_.as_dict().emplace(config_.as_dict().begin(), "vars", std::move(used));
    }
    copy_files(config_);
    return config_;
  }

 private:
  // A dataset that a variable turns on stays, turned off.
  void leave_out_corpora() {
    for (const char* name : {"train", "dev", "eval"}) {
      const Value* dataset = config_.find(name);
      const std::optional<std::string> variable = dataset != nullptr ? switch_of(*dataset) : std::nullopt;
      if (variable && vars_.find(*variable) != nullptr) {
        vars_.set(*variable, {});
      } else {
        take_out(config_, name);
      }
    }
  }

  void declare_data_keys() {
    Value entries = or_empty(take_out(config_, "extern_data"));
    for (const auto& [key, field] : experiment_.schema()) {
      const Value* stated = entries.find(key);
      const bool has_reader = stated != nullptr && stated->is_dict() &&
                              (stated->find("vocab") != nullptr || stated->find("audio") != nullptr);
      if (!has_reader && (contains_text(config_, key) || contains_text(vars_, key))) {
        entries.set(key, declaration_of(field));
      }
    }
    config_.as_dict().emplace(config_.as_dict().begin(), "extern_data", std::move(entries));
  }

  Value declaration_of(const Field& field) const {
    if (field.audio) {
      return Value::Dict{{"audio", field.audio->conversion()}};
    }
    Value::List shape(field.has_time ? 1 : 0);
    shape.insert(shape.end(), field.frame_shape.begin(), field.frame_shape.end());
    Value entry = Value::Dict{{"dtype", name_of(field.dtype)}, {"shape", std::move(shape)}};
    if (field.vocab) {
      const Setting* definition = field.vocab->definition();
      entry.set("vocab",
                definition != nullptr ? Config::resolved(*definition, mark_file_) : listed_vocabulary(*field.vocab));
      entry.set("trim", field.trims_text);
    } else if (field.classes) {
      entry.set("dim", *field.classes);
      entry.set("sparse", true);
    }
    return entry;
  }

  // In the order written. A file can be reached only as ${name}, but a number also by its bare name.
  Value::Dict used_vars() const {
    Value used = Value::Dict{};
    const auto is_used = [&](const std::string& name, const Value& value) {
      const auto is_named = [&](const std::string& text) {
        return contains_text(config_, text) || contains_text(used, text);
      };
      return contains_text(value, kFileMark) ? is_named("${" + name + "}") || is_named("${" + name + ".")
                                             : is_named(name);
    };
    for (size_t before = SIZE_MAX; std::exchange(before, used.as_dict().size()) != used.as_dict().size();) {
      for (const auto& [name, value] : vars_.as_dict()) {
        if (is_used(name.as_string(), value)) {
          used.set(name, value);
        }
      }
    }
    Value::Dict ordered = vars_.as_dict();
    std::erase_if(ordered, [&](const auto& entry) { return used.find(entry.first) == nullptr; });
    return ordered;
  }

  void copy_files(Value& value) {
    if (value.is_dict()) {
      for (auto& entry : value.as_dict()) {
        copy_files(entry.second);
      }
    } else if (value.is_list()) {
      for (Value& item : value.as_list()) {
        copy_files(item);
      }
    } else if (value.is_string() && value.as_string().starts_with(kFileMark)) {
      // Without the folder, a name that has no dot could be taken for a class.
      const std::string name = name_of_copy(files_.at(std::stoul(value.as_string().substr(kFileMark.size()))));
      value = config::escape_references(name.find('.') == std::string::npos ? "./" + name : name);
    }
  }

  std::string name_of_copy(const Path& file) {
    const auto [entry, is_new] = copies_.try_emplace(std::filesystem::weakly_canonical(file), file.filename());
    std::string& name = entry->second;
    if (is_new) {
      for (int number = 2;
           name == kModelConfigName || name == "config.json" || std::filesystem::exists(folder_.temporary() / name);
           ++number) {
        name = fmt::format("{}-{}", number, file.filename());
      }
      folder_.copy_in(file, name);
    }
    return name;
  }

  const Experiment& experiment_;
  const PendingFolder& folder_;
  std::vector<Path> files_;
  Config::Rename mark_file_;
  Value config_, vars_;
  std::map<Path, std::string> copies_;
};

}  // namespace

Value portable_config(const Experiment& experiment, const PendingFolder& folder) {
  return PortableConfig(experiment, folder).make();
}

}  // namespace rtrain
