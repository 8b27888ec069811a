#include "checkpoint/weights.h"

#include <ATen/core/grad_mode.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "base/log.h"
#include "formats/checkpoint_file.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

using Tensors = std::map<std::string, Array>;

Tensors tensors_in(const Value& dict, const std::string& prefix = {}) {
  Tensors tensors;
  for (const auto& [name, value] : dict.as_dict()) {
    if (name.is_string() && value.is_array()) {
      tensors[prefix + name.as_string()] = value.as_array();
    }
  }
  return tensors;
}

// Under the names of the model.
Tensors tensors_of(const Preload& preload) {
  Tensors tensors = tensors_in(Checkpoint::read(preload.file).tensors(preload.checkpoint_key), preload.prefix);
  std::erase_if(tensors, [&](const auto& entry) {
    const auto starts_name = [&](const std::string& prefix) { return entry.first.starts_with(prefix); };
    return std::ranges::count(preload.ignored_names, entry.first) > 0 ||
           std::ranges::any_of(preload.ignored_prefixes, starts_name);
  });
  Tensors renamed;
  for (const auto& [in_model, in_file] : preload.renamed) {
    if (!tensors.contains(in_file)) {
      throw InputError("{}: var_name_mapping names '{}', which {} does not supply", preload.where, in_file,
                       preload.file);
    }
    renamed[in_model] = tensors.at(in_file);
  }
  for (const std::string& in_file : std::views::values(preload.renamed)) {
    tensors.erase(in_file);
  }
  renamed.merge(tensors);
  return renamed;
}

const Array* find_tensor(const Tensors& tensors, const NamedParameter& parameter) {
  auto found = tensors.find(parameter.name);
  for (size_t i = 0; found == tensors.end() && i < parameter.aliases.size(); ++i) {
    found = tensors.find(parameter.aliases[i]);
  }
  return found == tensors.end() ? nullptr : &found->second;
}

std::set<std::string> assign(const std::vector<NamedParameter>& parameters, const Tensors& tensors,
                             const std::string& source) {
  const at::NoGradGuard no_grad;
  std::set<std::string> assigned;
  std::vector<std::string> misfits;
  for (const NamedParameter& named : parameters) {
    const Array* tensor = find_tensor(tensors, named);
    if (tensor != nullptr && tensor->shape() != named.parameter->shape) {
      misfits.push_back(fmt::format("{} is {} there and {} here", named.name, tensor->shape(), named.parameter->shape));
    } else if (tensor != nullptr) {
      named.parameter->assign(to_tensor(*tensor));
      assigned.insert(named.name);
    }
  }
  if (!misfits.empty()) {
    throw InputError("{} has parameters in the wrong shape: {}", source, fmt::join(misfits, "; "));
  }
  return assigned;
}

}  // namespace

Checkpoint Checkpoint::read(const Path& file) {
  Checkpoint checkpoint{file, read_checkpoint_file(file)};
  if (!checkpoint.content.is_dict()) {
    throw InputError("{}: a checkpoint is a dict, but this is {}", file, checkpoint.content.kind());
  }

  return checkpoint;
}

const Value& Checkpoint::tensors(const std::optional<std::string>& key) const {
  const Value* dict = key && !is_safetensors(file) ? content.find(*key) : &content;
  if (dict == nullptr || !dict->is_dict()) {
    throw InputError("{} has no parameters under the key '{}'", file, key.value_or(""));
  }
  return *dict;
}

int64_t Checkpoint::number(const std::string& key) const {
  const Value* value = content.find(key);
  return value != nullptr && value->is_int() ? value->as_int() : 0;
}

Value state_dict(const std::vector<NamedParameter>& parameters) {
  Value::Dict tensors;
  for (const NamedParameter& named : parameters) {
    const Array array = to_array(named.parameter->dense());
    tensors.emplace_back(named.name, array);
    for (const std::string& alias : named.aliases) {
      tensors.emplace_back(alias, array);
    }
  }
  return tensors;
}

std::set<std::string> assign_weights(const std::vector<NamedParameter>& parameters, const Value& tensors,
                                     const std::string& source) {
  return assign(parameters, tensors_in(tensors), source);
}

std::map<std::string, bool> load_weights(const std::vector<NamedParameter>& parameters, const Checkpoint* checkpoint,
                                         const std::vector<Preload>& preloads,
                                         const std::vector<NamedParameter>& required) {
  std::map<std::string, bool> supplied;
  if (checkpoint != nullptr) {
    for (const std::string& name : assign_weights(parameters, checkpoint->tensors(), checkpoint->file)) {
      supplied[name] = false;
    }
  }
  // Backwards, so that the first entry has the last word.
  for (const Preload& preload : std::views::reverse(preloads)) {
    const std::set<std::string> names =
        assign(parameters, tensors_of(preload), fmt::format("{}: {}", preload.where, preload.file));
    if (names.empty()) {
      throw InputError("{}: {} supplies no parameter of the network; `rtrain checkpoint inspect` lists its names",
                       preload.where, preload.file);
    }
    log::info("preloaded {} parameters from {}", names.size(), preload.file);
    for (const std::string& name : names) {
      supplied[name] = preload.when == Preload::When::always;
    }
  }

  const auto require = [&](const std::string& prefix, const std::string& source) {
    std::vector<std::string> missing;
    for (const NamedParameter& named : required) {
      if (named.name.starts_with(prefix) && !supplied.contains(named.name)) {
        missing.push_back(named.name);
      }
    }
    if (!missing.empty()) {
      throw InputError("{} lacks the parameters {}", source, fmt::join(missing, ", "));
    }
  };
  for (const Preload& preload : preloads) {
    if (!preload.ignore_missing) {
      require(preload.prefix, fmt::format("{}: ignore_missing is off, and {}", preload.where, preload.file));
    }
  }
  if (checkpoint != nullptr) {
    require("", checkpoint->file);
  }
  return supplied;
}

}  // namespace rtrain
