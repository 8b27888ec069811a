#include <memory>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/shared.h"
#include "diagnostics/signals.h"
#include "distributed/launcher.h"
#include "training/trainer.h"

namespace rtrain::cli {
namespace {

struct TrainArguments {
  ConfigSource config;
  int64_t processes = 1;
  bool profile = false;
};

// The command line of each rank.
std::vector<std::string> without_nproc(const TrainArguments& arguments) {
  std::vector<std::string> words{"train", arguments.config.file};
  for (const std::string& assignment : arguments.config.assignments) {
    words.insert(words.end(), {"--set", assignment});
  }
  if (arguments.profile) {
    words.emplace_back("--profile");
  }
  return words;
}

void run_train(const TrainArguments& arguments) {
  if (arguments.processes > 1) {
    throw Exit{launch_ranks(arguments.processes, without_nproc(arguments))};
  }
  const Stopwatch since_launch;
  const RankPlace place = RankPlace::from_environment();
  if (place.size == 1) {
    exit_on_stop_signals();
  } else if (!place.is_launched()) {
    // No launcher would end the others, so this rank meets them first, and all stop together.
    catch_stop_signals();
  }
  if (place.rank > 0) {
    // The first rank has the same warnings about the config.
    log::set_terminal_level(log::Level::error);
  }
  Experiment experiment(arguments.config, "train", place);
  const TrainingSettings settings = TrainingSettings::read(experiment.config.root());
  experiment.config.root().reject_unread();
  train(experiment, settings, place, since_launch, arguments.profile);
}

}  // namespace

void add_train_command(Command program) {
  const auto arguments = std::make_shared<TrainArguments>();
  const Command command =
      add_config_command(program, "train", "Train, or go on from the latest save", arguments->config);
  command.add("--nproc", arguments->processes, "Start this many ranks on this host").shown_as("N").between(1, 1024);
  command.add_flag("--profile", arguments->profile, "Print time and memory by node, and write a Chrome trace");
  command.show_example("rtrain train asr.yaml --set learning_rate=5e-4 --set model=runs/slow/epoch");
  command.on_run([arguments] { run_train(*arguments); });
}

}  // namespace rtrain::cli
