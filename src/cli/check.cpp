#include <fmt/ranges.h>

#include <memory>

#include "cli/commands.h"
#include "cli/shared.h"
#include "formats/output_file.h"
#include "inference/data_check.h"
#include "runtime/parameters.h"
#include "training/training_settings.h"

namespace rtrain::cli {
namespace {

struct CheckArguments {
  ConfigSource config;
  bool reads_data = false;
};

void run_check(const CheckArguments& arguments) {
  Experiment experiment(arguments.config, "");
  const TrainingSettings training = TrainingSettings::read(experiment.config.root());
  experiment.config.root().reject_unread();
  std::string text;
  for (const std::string& name : experiment.catalog.names()) {
    Dataset& dataset = experiment.catalog.get(name);
    std::vector<std::string> keys;
    for (const auto& [key, spec] : specs_of(dataset.schema())) {
      keys.push_back(fmt::format("{}: {}", key, spec.describe()));
    }
    text +=
        fmt::format("{}: {} sequences in epoch 1; {}\n", name, dataset.open(1, {}).order.size(), fmt::join(keys, "; "));
  }
  if (experiment.catalog.has("train")) {
    check_trainable(experiment, training);
    std::vector<NamedParameter> trained = model_parameters(experiment);
    std::erase_if(trained, [](const NamedParameter& named) { return !named.parameter->trainable; });
    // Its constructor checks the patterns of `param_groups`.
    [[maybe_unused]] const Optimizer optimizer(*training.learner.optimizer, trained);
  }
  write_file("", text + (text.empty() ? "" : "\n") + experiment.network().describe());
  if (arguments.reads_data) {
    check_all_sequences(experiment);
  }
}

}  // namespace

void add_check_command(Command program) {
  const auto arguments = std::make_shared<CheckArguments>();
  const Command command =
      add_config_command(program, "check", "Build everything without training, and print the graph", arguments->config);
  command.add_flag("--data", arguments->reads_data, "Also read every sequence, and list those that have a problem");
  command.show_example("rtrain check asr.yaml --data");
  command.on_run([arguments] { run_check(*arguments); });
}

}  // namespace rtrain::cli
