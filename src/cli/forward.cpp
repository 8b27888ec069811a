#include <algorithm>
#include <iterator>
#include <memory>

#include "base/input_files.h"
#include "cli/commands.h"
#include "cli/shared.h"
#include "data/audio_reader.h"
#include "data/input_dataset.h"
#include "formats/output_guard.h"
#include "inference/long_recordings.h"
#include "inference/result_writers.h"
#include "inference/time_mark_writer.h"
#include "runtime/parameters.h"

namespace rtrain::cli {
namespace {

struct ForwardArguments {
  ConfigSource config;
  CheckpointChoice checkpoint;
  std::string dataset = "dev";
  std::vector<std::string> inputs;
  WriterRequest writing;
  std::optional<int64_t> window_seconds;
};

void require_true_times(Experiment& experiment, const ForwardArguments& arguments) {
  if (!arguments.inputs.empty() || !is_time_mark_format(arguments.writing.format)) {
    return;
  }
  for (const auto& [key, field] : experiment.catalog.get(arguments.dataset).schema()) {
    if (field.audio && field.audio->changes_speed()) {
      throw InputError("{} has speed_perturbation, which would make its time marks wrong; turn that off with --set",
                       arguments.dataset);
    }
  }
}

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
  const bool from_recordings = from_files && experiment.schema().at("data").audio;
  if (arguments.window_seconds && !from_recordings) {
    throw InputError("--window goes with the recordings of --input");
  }
  guard_output(arguments.writing.file);
  const std::unique_ptr<ResultWriter> writer = make_result_writer(experiment, arguments.writing);
  Activity activity{"forwarding", false, experiment.output_nodes()};
  std::ranges::copy(writer->further_values(), std::back_inserter(activity.values));
  load_for_inference(experiment, arguments.checkpoint, experiment.network().plan(false, activity.values));

  CrashReporter reporter(experiment, 0);
  const auto write = [&](const BatchResults& done) {
    writer->add(done);
    return true;
  };
  if (from_recordings) {
    forward_recordings(experiment, reporter, activity, arguments.inputs, arguments.window_seconds, write);
  } else {
    require_true_times(experiment, arguments);
    const std::unique_ptr<Dataset> dataset = from_files
                                                 ? make_input_lines(arguments.inputs, experiment.schema().at("data"))
                                                 : in_corpus_order(experiment.catalog.get(arguments.dataset));
    const InferenceJob job{activity, from_files ? "--input" : arguments.dataset, *dataset, experiment.loading.forward};
    for_each_result(experiment, reporter, job, write).report(experiment, job);
  }
  writer->commit();
}

}  // namespace

void add_forward_command(Command program) {
  const auto arguments = std::make_shared<ForwardArguments>();
  const Command command =
      add_config_command(program, "forward", "Write the config's outputs for each sequence", arguments->config);
  add_checkpoint_choice(command, arguments->checkpoint);
  const Argument dataset = add_dataset(command, arguments->dataset);
  command
      .add("--input", arguments->inputs,
           "Text files, or recordings with their folders or manifests; - is standard input")
      .shown_as("FILE")
      .excludes(dataset);
  add_output(command, arguments->writing.file, "In place of standard output; gzipped if it ends in .gz");
  add_format(command, arguments->writing.format,
             {"jsonl", "text", "text_dict", "hdf", "ctm", "srt", "vtt", "textgrid"});
  command.add("--window", arguments->window_seconds, "Take longer recordings in windows; 0 takes them whole [30]")
      .shown_as("SECONDS")
      .between(0, 3600);
  command.add("--frame-rate", arguments->writing.frame_rate, "For time marks of features: their frames in a second")
      .shown_as("N")
      .at_least(1);
  command.show_example("rtrain forward asr.yaml --input talk.wav --format srt --output talk.srt");
  command.on_run([arguments] { run_forward(*arguments); });
}

}  // namespace rtrain::cli
