#include <fmt/ranges.h>

#include <algorithm>
#include <memory>

#include "base/json.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/shared.h"
#include "formats/output_file.h"
#include "formats/output_guard.h"
#include "inference/evaluation.h"
#include "report/error_report.h"
#include "runtime/parameters.h"

namespace rtrain::cli {
namespace {

struct EvalArguments {
  ConfigSource config;
  CheckpointChoice checkpoint;
  std::string dataset = "dev";
  std::string format;
  Path errors;
};

std::string format_evaluation(const Evaluation& result, const EvalArguments& arguments) {
  if (arguments.format == "json") {
    Value::Dict scores{{"losses", Value::dict_of(result.losses)}, {"metrics", Value::dict_of(result.metrics)}};
    scores.insert(scores.end(), result.counts.begin(), result.counts.end());
    return to_json(scores) + "\n";
  }
  std::string text;
  for (const auto& [name, value] : result.losses) {
    text += fmt::format("{}_loss_{} {:.6g}\n", arguments.dataset, name, value);
  }
  for (const auto& [name, value] : result.metrics) {
    text += fmt::format("{}_{} {:.6g}\n", arguments.dataset, name, value);
  }
  return text;
}

// "scored 2 sequences of dev: 10 words for wer, 12 frames or labels for ce"
void log_counts(const Value& counts, const std::string& dataset) {
  std::vector<std::string> parts;
  for (const auto& [key, unit] : {std::pair("words", "words"), std::pair("loss_counts", "frames or labels")}) {
    for (const auto& [name, count] : counts.at(key).as_dict()) {
      parts.push_back(fmt::format("{} {} for {}", count.as_int(), unit, name.as_string()));
    }
  }
  log::info("scored {} sequences of {}: {}", counts.at("sequences").as_int(), dataset, fmt::join(parts, ", "));
}

void run_eval(const EvalArguments& arguments) {
  Experiment experiment(arguments.config, arguments.dataset);
  reject_unknown_keys(experiment);
  if (experiment.network().losses().empty() && experiment.scoring.metrics.empty()) {
    throw experiment.config.root().error("losses", "there is nothing to evaluate; add `losses` or `metrics`");
  }
  if (!arguments.errors.empty() && experiment.scoring.metrics.empty()) {
    throw experiment.config.root().error("metrics",
                                         "--errors analyses the texts of the first metric, but there is none");
  }
  guard_output(arguments.errors);
  const int64_t epoch = load_for_inference(experiment, arguments.checkpoint, experiment.evaluation_plan());
  CrashReporter reporter(experiment, 0);
  const Ranks alone({}, experiment.model().device().get());
  ErrorAnalysis errors;
  const Evaluation result = *evaluate(
      experiment, reporter, alone, arguments.dataset, std::max<int64_t>(epoch, 1), 0, [] { return false; },
      arguments.errors.empty() ? nullptr : &errors);
  log_counts(result.counts, arguments.dataset);
  write_file("", format_evaluation(result, arguments));
  if (!arguments.errors.empty()) {
    const bool as_html = arguments.errors.extension() == ".html" || arguments.errors.extension() == ".htm";
    log::info("{}", summarize_errors(errors));
    write_file(arguments.errors,
               (as_html ? errors_as_html : errors_as_text)(errors, "Word errors on " + arguments.dataset));
  }
}

}  // namespace

void add_eval_command(Command program) {
  const auto arguments = std::make_shared<EvalArguments>();
  const Command command =
      add_config_command(program, "eval", "Print the losses and metrics on a dataset", arguments->config);
  add_checkpoint_choice(command, arguments->checkpoint);
  add_dataset(command, arguments->dataset);
  add_format(command, arguments->format, {"text", "json"});
  command.add("--errors", arguments->errors, "Also write an analysis of the word errors; HTML if it ends in .html")
      .shown_as("FILE");
  command.show_example("rtrain eval asr.yaml --epoch best --errors errors.html");
  command.on_run([arguments] { run_eval(*arguments); });
}

}  // namespace rtrain::cli
