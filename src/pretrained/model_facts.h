#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/value.h"
#include "formats/lazy_value.h"
#include "pretrained/model_files.h"

namespace rtrain {

namespace tokenizer {
class Tokenizer;
}

// What a template may ask about a model. Files are read, and so fetched, when they are first asked about.
class ModelFacts {
 public:
  // `model` is for messages.
  ModelFacts(std::string model, FileFinder find) : model_(std::move(model)), find_(std::move(find)) {}

  // A key is a dotted path in config.json, or FILE:PATH in another JSON file. A missing value, or file, gives null.
  const Value& value(const std::string& key);
  // The message starts with the file and the key.
  InputError error(const std::string& key, std::string_view message) const;

  bool has_file(const std::string& name) const { return find_(name).has_value(); }
  // Empty if there is none.
  std::string chat_template();
  const std::vector<std::string>& weight_files();
  // Null if there is none of that name.
  const LazyTensor* tensor(const std::string& name);
  const tokenizer::Tokenizer& tokenizer();

 private:
  std::string model_;
  FileFinder find_;
  std::map<std::string, Value> json_files_;
  std::vector<std::string> weight_files_;
  LazyTensors tensors_;
  std::shared_ptr<const tokenizer::Tokenizer> tokenizer_;
};

}  // namespace rtrain
