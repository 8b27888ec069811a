#include <algorithm>
#include <memory>

#include "cli/commands.h"
#include "cli/shared.h"
#include "config/config.h"
#include "formats/output_file.h"
#include "formats/output_guard.h"
#include "report/report_page.h"

namespace rtrain::cli {
namespace {

struct ReportArguments {
  // A run folder may stand in place of its config.
  std::vector<Path> configs;
  std::vector<std::string> assignments;
  Path output;
};

Path run_folder(const Path& argument, const std::vector<std::string>& assignments) {
  if (!std::filesystem::is_directory(argument)) {
    return std::filesystem::weakly_canonical(Config::load(argument, assignments).root().path("model").parent_path());
  }
  if (!assignments.empty()) {
    throw InputError("--set changes configs, but {} is a run folder", argument);
  }
  return std::filesystem::canonical(argument);
}

void run_report(const ReportArguments& arguments) {
  const std::vector<Path>& configs = arguments.configs;
  std::vector<RunRecord> runs;
  for (const Path& config : configs) {
    const Path folder = run_folder(config, arguments.assignments);
    if (const auto same = std::ranges::find(runs, folder, &RunRecord::folder); same != runs.end()) {
      throw InputError("{} and {} name the same run folder, {}", configs[same - runs.begin()], config, folder);
    }
    runs.push_back(RunRecord::read(folder));
  }
  guard_output(arguments.output);
  write_file(arguments.output, report_page(runs));
}

}  // namespace

void add_report_command(Command program) {
  const auto arguments = std::make_shared<ReportArguments>();
  const Command command = program.add_command("report", "Write one HTML page about one run, or several side by side");
  command.add("CONFIG", arguments->configs, "The runs' YAML files or folders").required();
  add_assignments(command, arguments->assignments);
  add_output(command, arguments->output);
  command.show_example("rtrain report runs/small runs/large --output report.html");
  command.on_run([arguments] { run_report(*arguments); });
}

}  // namespace rtrain::cli
