#include <fmt/ranges.h>

#include <memory>

#include "base/json.h"
#include "cli/commands.h"
#include "cli/shared.h"
#include "formats/output_file.h"
#include "formats/output_guard.h"
#include "inference/prior.h"

namespace rtrain::cli {
namespace {

struct PriorArguments {
  ConfigSource config;
  CheckpointChoice checkpoint;
  std::string dataset = "train";
  std::string node;
  Path output;
};

void run_prior(const PriorArguments& arguments) {
  Experiment experiment(arguments.config, arguments.dataset);
  reject_unknown_keys(experiment);
  guard_output(arguments.output);
  // Opened first, so that a file that cannot be written shows before the work is done.
  OutputFile output(arguments.output);
  const std::vector<double> prior = estimate_prior(experiment, arguments.checkpoint, arguments.dataset, arguments.node);
  const bool as_json = arguments.output.extension() == ".json";
  output.write(as_json ? to_json(Value::list_of(prior)) + "\n" : fmt::format("{:.8g}\n", fmt::join(prior, "\n")));
  output.commit();
}

}  // namespace

void add_prior_command(Command program) {
  const auto arguments = std::make_shared<PriorArguments>();
  const Command command =
      add_config_command(program, "prior", "Estimate a label prior: a node's mean softmax", arguments->config);
  command.add("--node", arguments->node, "The node that gives the logits").shown_as("NAME").required();
  add_checkpoint_choice(command, arguments->checkpoint);
  add_dataset(command, arguments->dataset);
  add_output(command, arguments->output);
  command.show_example("rtrain prior asr.yaml --node logits --output prior.txt");
  command.on_run([arguments] { run_prior(*arguments); });
}

}  // namespace rtrain::cli
