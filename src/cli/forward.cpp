#include <memory>

#include "base/input_files.h"
#include "cli/commands.h"
#include "cli/shared.h"
#include "data/input_dataset.h"
#include "formats/output_guard.h"
#include "inference/inference.h"
#include "inference/result_writers.h"
#include "runtime/parameters.h"

namespace rtrain::cli {
namespace {

struct ForwardArguments {
  ConfigSource config;
  CheckpointChoice checkpoint;
  std::string dataset = "dev";
  std::vector<std::string> inputs;
  Path output;
  std::string format;
};

void run_forward(const ForwardArguments& arguments) {
  const bool from_files = !arguments.inputs.empty();
  Experiment experiment(arguments.config, from_files ? std::nullopt : std::optional(arguments.dataset));
  reject_unknown_keys(experiment);
  if (from_files && !experiment.schema().contains("data")) {
    throw InputError("--input feeds the data key 'data', which neither the config's datasets nor its extern_data have");
  }
  for (const std::string& input : arguments.inputs) {
    note_input_file(input);
  }
  guard_output(arguments.output);
  const Activity activity{"forwarding", false, experiment.output_nodes()};
  const std::unique_ptr<ResultWriter> writer = make_result_writer(experiment, arguments.output, arguments.format);
  load_for_inference(experiment, arguments.checkpoint, experiment.network().plan(false, activity.values));

  const std::unique_ptr<Dataset> dataset = from_files
                                               ? make_input_dataset(arguments.inputs, experiment.schema().at("data"))
                                               : in_corpus_order(experiment.catalog.get(arguments.dataset));
  CrashReporter reporter(experiment, 0);
  const InferenceJob job{activity, from_files ? "--input" : arguments.dataset, *dataset, experiment.loading.forward};
  const Coverage coverage = for_each_result(experiment, reporter, job, [&](const BatchResults& done) {
    writer->add(done);
    return true;
  });
  coverage.report(experiment, job);
  writer->commit();
}

}  // namespace

void add_forward_command(Command program) {
  const auto arguments = std::make_shared<ForwardArguments>();
  const Command command =
      add_config_command(program, "forward", "Write the config's outputs for each sequence", arguments->config);
  add_checkpoint_choice(command, arguments->checkpoint);
  const Argument dataset = add_dataset(command, arguments->dataset);
  command.add("--input", arguments->inputs, "Text files (- is standard input) or recordings, in place of a dataset")
      .shown_as("FILE")
      .excludes(dataset);
  add_output(command, arguments->output, "In place of standard output; gzipped if it ends in .gz");
  add_format(command, arguments->format, {"jsonl", "text", "text_dict", "hdf"});
  command.on_run([arguments] { run_forward(*arguments); });
}

}  // namespace rtrain::cli
