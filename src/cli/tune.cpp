#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <memory>

#include "cli/commands.h"
#include "cli/shared.h"
#include "formats/output_file.h"
#include "inference/tuning.h"

namespace rtrain::cli {
namespace {

struct TuneArguments {
  ConfigSource config;
  TuneRequest request;
};

std::string quoted_for_shell(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("._-=+/").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) {
    return word;
  }
  std::string quoted = "'";
  for (const char c : word) {
    quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  }
  return quoted + "'";
}

void run_tune(const TuneArguments& arguments) {
  auto experiment = std::make_unique<Experiment>(arguments.config, arguments.request.dataset);
  reject_unknown_keys(*experiment);
  std::vector<std::string> words = tune_search(std::move(experiment), arguments.request);
  std::ranges::transform(words, words.begin(), quoted_for_shell);
  write_file("", fmt::format("--set {}\n", fmt::join(words, " --set ")));
}

}  // namespace

void add_tune_command(Command program) {
  const auto arguments = std::make_shared<TuneArguments>();
  TuneRequest& request = arguments->request;
  const Command command =
      add_config_command(program, "tune", "Find the best weights for a search or a rerank", arguments->config);
  command.add("--metric", request.metric, "Tune the search that this metric reads").shown_as("NAME");
  command.add("--fix", request.fixed, "Keep this part's weight; may be given many times").shown_as("PART").repeated();
  command.add("--rounds", request.rounds, "Run a beam search at most this often [6]").shown_as("N").between(2, 1000);
  add_checkpoint_choice(command, request.checkpoint);
  add_dataset(command, request.dataset);
  command.show_example("rtrain tune asr.yaml --metric wer");
  command.on_run([arguments] { run_tune(*arguments); });
}

}  // namespace rtrain::cli
