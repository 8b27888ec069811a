#include "formats/checkpoint_file.h"

#include <algorithm>
#include <map>

#include "base/input_limits.h"
#include "base/json.h"
#include "base/located.h"
#include "base/text.h"
#include "formats/random_access_file.h"

namespace rtrain {
namespace {

LazyValue open_single_file(const Path& file) {
  LazyValue content = is_safetensors(file) ? open_safetensors(file) : open_torch_file(file);
  require_known_format(content.outline(), file);
  return content;
}

// Only the name is checked. A shard may be a link to another folder, as it is in Hugging Face's cache.
Path shard_path(const Path& index, const std::string& name) {
  const Path shard(name);
  if (shard.empty() || shard.is_absolute() || std::count(shard.begin(), shard.end(), Path("..")) > 0) {
    throw InputError("the shard '{}' is not in the folder of the index", excerpt(name, 200));
  }
  return index.parent_path() / shard;
}

std::map<std::string, std::shared_ptr<const LazyTensor>> tensors_of_shard(const Path& file) {
  const LazyValue content = open_single_file(file);
  std::map<std::string, std::shared_ptr<const LazyTensor>> tensors;
  if (content.outline().is_dict()) {
    for (const auto& [name, tensor] : content.tensors_in(content.outline())) {
      tensors[name] = tensor;
    }
  }
  return tensors;
}

LazyTensors tensors_of_shards(const Path& index_file, const Value& index) {
  const Value* weight_map = index.is_dict() ? index.find("weight_map") : nullptr;
  if (weight_map == nullptr || !weight_map->is_dict()) {
    throw InputError("an index of shards needs a weight_map, which gives the file of each tensor");
  }
  std::map<Path, std::map<std::string, std::shared_ptr<const LazyTensor>>> shards;
  LazyTensors tensors;
  for (const auto& [name, shard_name] : weight_map->as_dict()) {
    const Path file = shard_path(index_file, shard_name.as_string());
    if (!shards.contains(file)) {
      shards[file] = tensors_of_shard(file);
    }
    const auto found = shards[file].find(name.as_string());
    if (found == shards[file].end()) {
      throw InputError("the shard {} lacks '{}'", file, excerpt(name.as_string(), 200));
    }
    tensors.push_back({name.as_string(), found->second});
  }
  return tensors;
}

LazyValue open_shards(const Path& index_file) {
  const RandomAccessFile source(index_file);
  if (source.size() > limits::kLineBytes) {
    throw InputError("{}: an index of shards may have at most {} MiB", index_file, limits::kLineBytes >> 20);
  }
  std::string text(source.size(), '\0');
  source.read(0, std::as_writable_bytes(std::span(text)));
  return LazyValue(
      located([&] { return index_file; }, [&] { return tensors_of_shards(index_file, parse_json(text)); }));
}

}  // namespace

LazyValue open_checkpoint_file(const Path& file) {
  return file.native().ends_with(".index.json") ? open_shards(file) : open_single_file(file);
}

}  // namespace rtrain
