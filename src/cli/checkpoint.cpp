#include <memory>

#include "checkpoint/checkpoint_tools.h"
#include "cli/commands.h"
#include "cli/shared.h"
#include "graph/network.h"
#include "runtime/setup.h"
#include "training/saves.h"

namespace rtrain::cli {
namespace {

struct CheckpointArguments {
  Path file, output;
  std::string format;
  std::string key = "model";
  // These are for `average`.
  std::vector<Path> files;
  std::vector<std::string> assignments;
  int64_t last = 0, best = 0;
};

std::vector<Path> files_to_average(const CheckpointArguments& arguments) {
  const int64_t count = arguments.last + arguments.best;
  if (count > 0 ? arguments.files.size() > 1 : !arguments.assignments.empty()) {
    throw InputError("give either model files, or one config with --last or --best");
  }
  if (count == 0) {
    return arguments.files;
  }
  Setup setup({arguments.files[0], arguments.assignments}, std::nullopt);
  Network::skip_options(setup.config.root());
  reject_unknown_keys(setup);
  return arguments.best > 0 ? best_checkpoints(setup, count)
                            : last_checkpoints(setup, count, SaveSettings::read(setup.config.root()).every_epochs);
}

void add_model_key(Command command, std::string& key) {
  command.add("--key", key, "Where in a file the parameters are, if that is not clear").shown_as("KEY");
}

}  // namespace

void add_checkpoint_command(Command program) {
  const auto arguments = std::make_shared<CheckpointArguments>();
  const Command tools = program.add_command("checkpoint", "Inspect, average or export checkpoints");
  tools.show_example("rtrain checkpoint inspect runs/asr/epoch.007.pt");

  const Command inspect =
      tools.add_command("inspect", "List the tensors with shapes, statistics and non-finite values");
  inspect.add("FILE", arguments->file, "A model or optimizer file").required();
  add_format(inspect, arguments->format, {"text", "json"});
  inspect.show_example("rtrain checkpoint inspect runs/asr/epoch.007.pt");
  inspect.on_run([arguments] { inspect_checkpoint(arguments->file, arguments->format == "json"); });

  const Command average = tools.add_command("average", "Write the mean of several models");
  average.add("FILE", arguments->files, "Model files; with --last or --best, the run's config").required();
  const Argument last = average.add("--last", arguments->last, "The run's latest N epochs").shown_as("N").at_least(1);
  average.add("--best", arguments->best, "The run's best N epochs").shown_as("N").at_least(1).excludes(last);
  add_model_key(average, arguments->key);
  add_assignments(average, arguments->assignments);
  add_output(average, arguments->output, "The new model file").required();
  average.show_example("rtrain checkpoint average asr.yaml --best 4 --output mean.pt");
  average.on_run([arguments] { average_checkpoints(files_to_average(*arguments), arguments->output, arguments->key); });

  const Command convert = tools.add_command("export", "Write a model as safetensors");
  convert.add("FILE", arguments->file, "A model file").required();
  add_model_key(convert, arguments->key);
  add_output(convert, arguments->output, "The new file").required();
  convert.show_example("rtrain checkpoint export runs/asr/epoch.007.pt --output model.safetensors");
  convert.on_run([arguments] { export_checkpoint(arguments->file, arguments->output, arguments->key); });
}

}  // namespace rtrain::cli
