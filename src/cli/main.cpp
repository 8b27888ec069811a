#include <CLI/CLI.hpp>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/version.h"
#include "checkpoint/checkpoint_tools.h"
#include "cli/commands.h"
#include "cli/dump_dataset.h"
#include "cli/report.h"
#include "cli/schema.h"
#include "cli/search_commands.h"
#include "distributed/launcher.h"
#include "distributed/rank_place.h"
#include "formats/descriptor.h"
#include "runtime/failure.h"

namespace rtrain {
namespace {

// The parser fills these in, and then runs the one command that was named.
struct Arguments {
  ConfigSource config;
  CheckpointChoice checkpoint;
  std::string dataset = "dev";
  std::string format;
  Path output;
  std::vector<Path> files;
  ForwardRequest forward;
  DumpRequest dump;
  PriorRequest prior;
  TuneRequest tune;
  int64_t processes = 1;
  int64_t last = 0, best = 0;
  bool profile = false;
};

void add_assignments(CLI::App& command, Arguments& arguments) {
  command.add_option("--set", arguments.config.assignments, "Change the config; may be given many times")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

CLI::App& add_config_command(CLI::App& app, Arguments& arguments, const std::string& name, const std::string& purpose) {
  CLI::App& command = *app.add_subcommand(name, purpose);
  command.add_option("CONFIG", arguments.config.file, "The YAML file")->required()->type_name("");
  add_assignments(command, arguments);
  return command;
}

void add_checkpoint_choice(CLI::App& command, Arguments& arguments) {
  CLI::Option* file = command.add_option("--checkpoint", arguments.checkpoint.file, "Take the weights from this file");
  command.add_option("--epoch", arguments.checkpoint.epoch, "Take the weights from this epoch of the run [last]")
      ->type_name("N|best|last")
      ->excludes(file->type_name("FILE"));
}

CLI::Option* add_dataset(CLI::App& command, std::string& dataset) {
  return command.add_option("--dataset", dataset, "train, dev, eval or an entry of eval_datasets [" + dataset + "]")
      ->type_name("NAME");
}

void add_format(CLI::App& command, std::string& format, const std::vector<std::string>& formats) {
  command.add_option("--format", format, "How to write the results")->type_name("")->check(CLI::IsMember(formats));
}

CLI::Option* add_output(CLI::App& command, Path& output, const std::string& purpose) {
  return command.add_option("--output,-o", output, purpose)->type_name("FILE");
}

void add_train(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_config_command(app, arguments, "train", "Train, or go on from the latest save");
  command.add_option("--nproc", arguments.processes, "Start this many ranks on this host")
      ->type_name("N")
      ->check(CLI::Range(1, 1024).description(""));
  command.add_flag("--profile", arguments.profile, "Print time and memory by node, and write a Chrome trace");
  command.callback([&] {
    if (arguments.processes == 1) {
      train(arguments.config, arguments.profile);
      return;
    }
    std::vector<std::string> words{"train", arguments.config.file};
    for (const std::string& assignment : arguments.config.assignments) {
      words.insert(words.end(), {"--set", assignment});
    }
    if (arguments.profile) {
      words.emplace_back("--profile");
    }
    throw Exit{launch_ranks(arguments.processes, words)};
  });
}

void add_forward(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_config_command(app, arguments, "forward", "Write the config's outputs for each sequence");
  ForwardRequest& request = arguments.forward;
  add_checkpoint_choice(command, arguments);
  CLI::Option* dataset = add_dataset(command, request.dataset);
  command
      .add_option("--input", request.inputs, "Text files (- is standard input) or recordings, in place of a dataset")
      ->type_name("FILE")
      ->excludes(dataset);
  add_output(command, request.output, "In place of standard output; gzipped if it ends in .gz");
  add_format(command, request.format, {"jsonl", "text", "text_dict", "hdf"});
  command.callback([&] {
    request.checkpoint = arguments.checkpoint;
    forward(arguments.config, request);
  });
}

void add_eval(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_config_command(app, arguments, "eval", "Print the losses and metrics on a dataset");
  add_checkpoint_choice(command, arguments);
  add_dataset(command, arguments.dataset);
  add_format(command, arguments.format, {"text", "json"});
  command.callback(
      [&] { print_evaluation(arguments.config, arguments.checkpoint, arguments.dataset, arguments.format == "json"); });
}

void add_prior(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_config_command(app, arguments, "prior", "Estimate a label prior: a node's mean softmax");
  PriorRequest& request = arguments.prior;
  command.add_option("--node", request.node, "The node that gives the logits")->required()->type_name("NAME");
  add_checkpoint_choice(command, arguments);
  add_dataset(command, request.dataset);
  add_output(command, request.output, "In place of standard output");
  command.callback([&] {
    request.checkpoint = arguments.checkpoint;
    estimate_prior(arguments.config, request);
  });
}

void add_tune(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_config_command(app, arguments, "tune", "Find the best weights for a search or a rerank");
  TuneRequest& request = arguments.tune;
  command.add_option("--metric", request.metric, "Tune the search that this metric reads")->type_name("NAME");
  command.add_option("--fix", request.fixed, "Keep this part's weight; may be given many times")
      ->type_name("PART")
      ->allow_extra_args(false);
  command.add_option("--rounds", request.rounds, "Run a beam search at most this often [6]")
      ->type_name("N")
      ->check(CLI::Range(2, 1000).description(""));
  add_checkpoint_choice(command, arguments);
  add_dataset(command, request.dataset);
  command.callback([&] {
    request.checkpoint = arguments.checkpoint;
    tune(arguments.config, request);
  });
}

void add_dump_dataset(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_config_command(app, arguments, "dump-dataset", "Write an epoch of a dataset as training gets it");
  DumpRequest& request = arguments.dump;
  add_dataset(command, request.dataset);
  command.add_option("--epoch", request.epoch, "The epoch [1]")
      ->type_name("N")
      ->check(CLI::PositiveNumber.description(""));
  command.add_flag("--batches", request.batches, "List the batches instead of the sequences");
  command.add_flag("--stats", request.stats, "Sum up lengths, padding and unknown words");
  command.add_option("--limit", request.limit, "Stop after this many")
      ->type_name("N")
      ->check(CLI::NonNegativeNumber.description(""));
  add_output(command, request.output, "In place of standard output; gzipped if it ends in .gz");
  add_format(command, request.format, {"text", "jsonl", "text_dict", "hdf"});
  command.callback([&] { dump_dataset(Config::load(arguments.config.file, arguments.config.assignments), request); });
}

void add_check(CLI::App& app, Arguments& arguments) {
  add_config_command(app, arguments, "check", "Build everything without training, and print the graph").callback([&] {
    check(arguments.config);
  });
}

void add_schema(CLI::App& app, Arguments& /*arguments*/) {
  app.add_subcommand("schema", "Print a JSON Schema of configs, for completion in editors")->callback(print_schema);
}

void add_replay(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("replay", "Run the batch of a crash report again; needs no corpus");
  command.add_option("CRASH_FOLDER", arguments.files, "The folder of the report")
      ->required()
      ->expected(1)
      ->type_name("");
  command.add_option("--findings", arguments.output, "Write what was found to this file, as JSON")->type_name("FILE");
  command.callback([&] { throw Exit{replay(arguments.files[0], arguments.output) ? 1 : 0}; });
}

void add_checkpoint(CLI::App& app, Arguments& arguments) {
  CLI::App& tools = *app.add_subcommand("checkpoint", "Inspect, average or export checkpoints")->require_subcommand(1);

  CLI::App& inspect =
      *tools.add_subcommand("inspect", "List the tensors with shapes, statistics and non-finite values");
  inspect.add_option("FILE", arguments.files, "A model or optimizer file")->required()->expected(1)->type_name("");
  add_format(inspect, arguments.format, {"text", "json"});
  inspect.callback([&] { inspect_checkpoint(arguments.files[0], arguments.format == "json"); });

  CLI::App& average = *tools.add_subcommand("average", "Write the mean of several models");
  average.add_option("FILE", arguments.files, "Model files; with --last or --best, the run's config")
      ->required()
      ->type_name("");
  CLI::Option* last = average.add_option("--last", arguments.last, "The run's latest N epochs");
  CLI::Option* best = average.add_option("--best", arguments.best, "The run's best N epochs")->excludes(last);
  for (CLI::Option* count : {last, best}) {
    count->type_name("N")->check(CLI::PositiveNumber.description(""));
  }
  add_assignments(average, arguments);
  add_output(average, arguments.output, "The new model file")->required();
  average.callback([&] {
    const int64_t count = arguments.last + arguments.best;
    if (count > 0 ? arguments.files.size() > 1 : !arguments.config.assignments.empty()) {
      throw InputError("give either model files, or one config with --last or --best");
    }
    arguments.config.file = arguments.files[0];
    average_checkpoints(count > 0 ? choose_checkpoints(arguments.config, count, arguments.best > 0) : arguments.files,
                        arguments.output);
  });

  CLI::App& convert = *tools.add_subcommand("export", "Write a model as safetensors");
  convert.add_option("FILE", arguments.files, "A model file")->required()->expected(1)->type_name("");
  add_output(convert, arguments.output, "The new file")->required();
  convert.callback([&] { export_checkpoint(arguments.files[0], arguments.output); });
}

void add_report(CLI::App& app, Arguments& arguments) {
  CLI::App& command = *app.add_subcommand("report", "Write one HTML page about one run, or several side by side");
  command.add_option("CONFIG", arguments.files, "The runs' YAML files or folders")->required()->type_name("");
  add_assignments(command, arguments);
  add_output(command, arguments.output, "In place of standard output");
  command.callback([&] { run_report(arguments.files, arguments.config.assignments, arguments.output); });
}

int fail(const std::string& message, int status) {
  log::set_status_line("");
  if (claim_failure()) {
    log::write(log::Level::error, message);
  }
  return status;
}

int run(int argc, char** argv) {
  CLI::App app("Trains and runs sequence models from a YAML file.", "rtrain");
  app.set_version_flag("--version", std::string("rtrain ") + version());
  app.require_subcommand(1);
  app.footer(
      "`rtrain COMMAND --help` lists a command's options.\nExit status: 0 done, 1 the run failed, 2 wrong command "
      "line, config or input, 130 or 143 saved and stopped.");
  Arguments arguments;
  for (const auto add : {add_train, add_forward, add_eval, add_prior, add_tune, add_dump_dataset, add_check, add_replay,
                         add_checkpoint, add_report, add_schema}) {
    add(app, arguments);
  }
  try {
    app.parse(argc, argv);
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const Exit& exit) {
    return exit.status;
  } catch (const RankLost& error) {
    return exit_after_lost_rank(error.what());
  } catch (const InputError& error) {
    return fail(error.what(), 2);
  } catch (const std::exception& error) {
    return fail(message_of(error), 1);
  }
}

}  // namespace
}  // namespace rtrain

int main(int argc, char** argv) {
  rtrain::report_file_size_limit_as_error();
  const int status = rtrain::run(argc, argv);
  if (rtrain::has_abandoned_threads()) {
    std::_Exit(status);
  }
  return status;
}
