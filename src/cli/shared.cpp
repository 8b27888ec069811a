#include "cli/shared.h"

#include "training/training_settings.h"

namespace rtrain::cli {

Command add_config_command(Command program, const std::string& name, const std::string& purpose, ConfigSource& source) {
  const Command command = program.add_command(name, purpose);
  command.add("CONFIG", source.file, "The YAML file").required();
  add_assignments(command, source.assignments);
  return command;
}

void add_assignments(Command command, std::vector<std::string>& assignments) {
  command.add("--set", assignments, "Change the config; may be given many times").shown_as("KEY=VALUE").repeated();
}

void add_checkpoint_choice(Command command, CheckpointChoice& choice) {
  const Argument file = command.add("--checkpoint", choice.file, "Take the weights from this file").shown_as("FILE");
  command.add("--epoch", choice.epoch, "Take the weights from this epoch of the run [last]")
      .shown_as("N|best|last")
      .excludes(file);
}

Argument add_dataset(Command command, std::string& dataset) {
  return command.add("--dataset", dataset, "train, dev, eval or an entry of eval_datasets [" + dataset + "]")
      .shown_as("NAME");
}

void add_format(Command command, std::string& format, const std::vector<std::string>& formats) {
  command.add("--format", format, "How to write the results").one_of(formats);
}

Argument add_output(Command command, Path& output, const std::string& help) {
  return command.add("--output,-o", output, help).shown_as("FILE");
}

void reject_unknown_keys(const Setup& setup) {
  TrainingSettings::read(setup.config.root());
  setup.config.root().reject_unread();
}

}  // namespace rtrain::cli
