#include "pretrained/export.h"

#include "cli/commands.h"
#include "cli/shared.h"

namespace rtrain::cli {

void add_export_command(Command program) {
  struct Arguments {
    ConfigSource config;
    CheckpointChoice checkpoint;
    Path output;
  };
  const auto arguments = std::make_shared<Arguments>();
  const Command command =
      add_config_command(program, "export", "Write a model as a folder that can be moved", arguments->config);
  add_checkpoint_choice(command, arguments->checkpoint);
  add_output(command, arguments->output, "The new folder").shown_as("FOLDER").required();
  command.show_example("rtrain export asr.yaml --epoch best --output my-model");
  command.on_run([arguments] {
    Experiment experiment(arguments->config, std::nullopt);
    reject_unknown_keys(experiment);
    export_model(experiment, arguments->checkpoint, arguments->output);
  });
}

}  // namespace rtrain::cli
