#include <fmt/ranges.h>

#include "cli/commands.h"
#include "formats/output_file.h"
#include "optim/optimizer.h"
#include "runtime/experiment.h"

namespace rtrain {

void check(const ConfigSource& source) {
  Experiment experiment(source, "");
  std::string text;
  for (const std::string& name : experiment.catalog().names()) {
    Dataset& dataset = experiment.catalog().get(name);
    std::vector<std::string> keys;
    for (const auto& [key, spec] : specs_of(dataset.schema())) {
      keys.push_back(fmt::format("{}: {}", key, spec.describe()));
    }
    text +=
        fmt::format("{}: {} sequences in epoch 1; {}\n", name, dataset.open(1, {}).order.size(), fmt::join(keys, "; "));
  }
  if (experiment.catalog().has("train")) {
    experiment.check_trainable();
    std::vector<NamedParameter> trained = experiment.model_parameters();
    std::erase_if(trained, [](const NamedParameter& named) { return !named.parameter->trainable; });
    [[maybe_unused]] const Optimizer optimizer(*experiment.settings().optimizer, trained);
  }
  write_file("", fmt::format("{}\n{}", text, experiment.network().describe()));
}

}  // namespace rtrain
