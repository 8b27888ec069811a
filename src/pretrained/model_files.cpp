#include "pretrained/model_files.h"

#include <set>

#include "base/json.h"
#include "base/located.h"
#include "base/text.h"
#include "formats/text_file.h"
#include "pretrained/hub.h"

namespace rtrain {
namespace {

std::set<std::string> shards_named_by(const Path& index) {
  const Value content = parse_json(read_text(index));
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : content.at("weight_map").as_dict()) {
    if (!stays_in_folder(shard.as_string())) {
      throw InputError("the shard '{}' is not in the folder of the index", excerpt(shard.as_string(), 200));
    }
    shards.insert(shard.as_string());
  }
  return shards;
}

}  // namespace

FileFinder files_in_folder(const Path& folder) {
  return [folder](const std::string& name) {
    return std::filesystem::is_regular_file(folder / name) ? std::optional(folder / name) : std::nullopt;
  };
}

const std::vector<std::string>& description_files() {
  static const std::vector<std::string> names = {"config.json",
                                                 "generation_config.json",
                                                 "preprocessor_config.json",
                                                 "processor_config.json",
                                                 "tokenizer.json",
                                                 "tokenizer_config.json",
                                                 "special_tokens_map.json",
                                                 "added_tokens.json",
                                                 "chat_template.jinja",
                                                 "vocab.json",
                                                 "target_vocab.json",
                                                 "merges.txt",
                                                 "normalizer.json",
                                                 "tokenizer.model",
                                                 "spiece.model",
                                                 "source.spm",
                                                 "target.spm"};
  return names;
}

std::vector<std::string> find_weight_files(const FileFinder& find, const std::string& model) {
  for (const std::string name :
       {"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    const std::optional<Path> file = find(name);
    if (!file) {
      continue;
    }
    std::vector<std::string> files = {name};
    if (name.ends_with(".index.json")) {
      for (const std::string& shard :
           located([&] { return fmt::format("{}: {}", model, name); }, [&] { return shards_named_by(*file); })) {
        if (!find(shard)) {
          throw InputError("{} lacks the shard {}, which {} names", model, excerpt(shard, 200), name);
        }
        files.push_back(shard);
      }
    }
    return files;
  }
  throw InputError("{} has no weights: neither model.safetensors nor pytorch_model.bin, whole or in shards", model);
}

}  // namespace rtrain
