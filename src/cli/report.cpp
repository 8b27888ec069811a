#include "cli/report.h"

#include <algorithm>

#include "config/config.h"
#include "formats/output_file.h"
#include "report/report_page.h"

namespace rtrain {
namespace {

Path run_folder(const Path& argument, const std::vector<std::string>& assignments) {
  if (!std::filesystem::is_directory(argument)) {
    return std::filesystem::weakly_canonical(Config::load(argument, assignments).root().path("model").parent_path());
  }
  if (!assignments.empty()) {
    throw InputError("--set changes configs, but {} is a run folder", argument);
  }
  return std::filesystem::canonical(argument);
}

}  // namespace

void run_report(const std::vector<Path>& configs, const std::vector<std::string>& assignments, const Path& output) {
  std::vector<RunRecord> runs;
  for (const Path& config : configs) {
    const Path folder = run_folder(config, assignments);
    if (const auto same = std::ranges::find(runs, folder, &RunRecord::folder); same != runs.end()) {
      throw InputError("{} and {} name the same run folder, {}", configs[same - runs.begin()], config, folder);
    }
    runs.push_back(RunRecord::read(folder));
  }
  write_file(output, report_page(runs));
}

}  // namespace rtrain
