#include "checkpoint/checkpoint.h"

#include <algorithm>

#include "formats/checkpoint_file.h"

namespace rtrain {

Checkpoint Checkpoint::read(const Path& file) {
  Checkpoint checkpoint{file, open_checkpoint_file(file)};
  if (const Value& outline = checkpoint.content.outline(); !outline.is_dict()) {
    throw InputError("{}: a checkpoint is a dict, but this is {}", file, outline.kind());
  }
  return checkpoint;
}

const Value& Checkpoint::parameter_dict(const std::optional<std::string>& key) const {
  const Value& outline = content.outline();
  const auto is_tensor = [](const auto& entry) { return entry.second.is_array(); };
  if (!key || is_safetensors(file) || (key == "model" && std::ranges::all_of(outline.as_dict(), is_tensor))) {
    return outline;
  }
  const Value* dict = outline.find(*key);
  if (dict == nullptr || !dict->is_dict()) {
    throw InputError("{} has no parameters under the key '{}'", file, *key);
  }
  return *dict;
}

LazyTensors Checkpoint::tensors(const std::optional<std::string>& key) const {
  return content.tensors_in(parameter_dict(key));
}

int64_t Checkpoint::number(const std::string& key) const {
  const Value* value = content.outline().find(key);
  return value != nullptr && value->is_int() ? value->as_int() : 0;
}

Value Checkpoint::training_state() const {
  Value::Dict entries;
  for (const auto& entry : content.outline().as_dict()) {
    if (entry.first.is_string() && entry.first.as_string() != "model") {
      entries.emplace_back(entry.first, content.at(entry.first));
    }
  }
  return entries;
}

}  // namespace rtrain
