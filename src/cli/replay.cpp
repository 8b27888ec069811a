#include <memory>

#include "base/json.h"
#include "base/log.h"
#include "cli/commands.h"
#include "config/plugins.h"
#include "diagnostics/replay.h"
#include "formats/output_file.h"
#include "formats/output_guard.h"
#include "runtime/failure.h"

namespace rtrain::cli {
namespace {

struct ReplayArguments {
  Path folder;
  Path findings;
  bool allows_code = false;
};

void run_replay(const ReplayArguments& arguments) {
  guard_output(arguments.findings);
  if (!arguments.allows_code) {
    forbid_code("if you trust this crash report, run it again with --allow-code");
  }
  const Value findings = replay_crash(arguments.folder);
  const bool reproduced = findings.at("reproduced").as_bool();
  if (!arguments.findings.empty()) {
    write_file(arguments.findings, to_json(findings));
  } else if (reproduced) {
    const std::string& verdict = findings.at("verdict").as_string();
    log::write(log::Level::error,
               fmt::format("{}\n  node: {}\n  {}", findings.at("error").as_string(), findings.at("node").as_string(),
                           verdict.empty() ? "culprits: " + to_json(findings.at("culprit_seq_tags")) : verdict));
  } else {
    log::info("{}", findings.at("verdict").as_string());
  }
  throw Exit{reproduced ? 1 : 0};
}

}  // namespace

void add_replay_command(Command program) {
  const auto arguments = std::make_shared<ReplayArguments>();
  const Command command = program.add_command("replay", "Run the batch of a crash report again; needs no corpus");
  command.add("CRASH_FOLDER", arguments->folder, "The folder of the report").required();
  command.add("--findings", arguments->findings, "Write what was found to this file, as JSON").shown_as("FILE");
  command.add_flag("--allow-code", arguments->allows_code, "Run the plug-ins and Python modules that its config names");
  command.show_example("rtrain replay runs/asr/crash/epoch-001-step-2");
  command.on_run([arguments] { run_replay(*arguments); });
}

}  // namespace rtrain::cli
