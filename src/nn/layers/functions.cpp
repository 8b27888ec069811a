#include "nn/layers/functions.h"

namespace rtrain {

Function::Function(std::string_view name) : activation_(ops::activations().at(std::string(name))) {}

Function Function::read(const Options& options, std::string_view key, const Function& fallback) {
  return options.find(key) ? Function(options.choice(key, names())) : fallback;
}

std::vector<std::string> Function::names() {
  std::vector<std::string> result;
  for (const auto& [name, activation] : ops::activations()) {
    result.push_back(name);
  }
  return result;
}

}  // namespace rtrain
