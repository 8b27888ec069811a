#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"

// The files of a folder that `save_pretrained` of `transformers` wrote.
namespace rtrain {

// From a file's name in the model to where it can be read; nothing if the model lacks it.
using FileFinder = std::function<std::optional<Path>(const std::string& name)>;

FileFinder files_in_folder(const Path& folder);

// Those that describe the model, its tokenizer and its front end. Code and other frameworks' weights are not among
// them.
const std::vector<std::string>& description_files();

// The file that names all tensors, followed by the shards if it is an index. `model` is for messages.
std::vector<std::string> find_weight_files(const FileFinder& find, const std::string& model);

}  // namespace rtrain
