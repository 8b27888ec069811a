#include "diagnostics/crash_report.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/wait.h>
#include <torch/version.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/finite_statistics.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "checkpoint/weights.h"
#include "config/plugins.h"
#include "diagnostics/crash_case.h"
#include "diagnostics/crash_text.h"
#include "formats/output_file.h"
#include "formats/text_file.h"
#include "formats/torch_file.h"

namespace rtrain {
namespace {

bool is_in_training(const Experiment& experiment) { return experiment.network().use() == Network::Use::training; }

constexpr size_t kRecentSteps = 20;

// The statistics cover the finite values; the others get a warning.
void add_statistics(Value& facts, Value::List& warnings, const Batch& batch, const std::string& key) {
  const Column& column = batch.columns.at(key);
  const FiniteStatistics all(column.values);
  int64_t start = 0;
  for (int64_t i = 0; all.non_finite > 0 && i < batch.size(); start += column.lengths[i++]) {
    const FiniteStatistics sequence(column.values.slice(start, start + column.lengths[i]));
    if (sequence.non_finite > 0) {
      warnings.emplace_back(
          fmt::format("'{}' of sequence '{}' has inf or nan in {} places", key, batch.tags[i], sequence.non_finite));
    }
  }
  const bool whole = !is_floating(column.values.dtype()) && column.values.size() > 0;
  facts.set("min", whole ? Value(int64_t(all.min)) : Value(all.min));
  facts.set("max", whole ? Value(int64_t(all.max)) : Value(all.max));
  facts.set("mean", all.mean);
  facts.set("stddev", all.stddev);
}

Value describe_data(const Batch& batch, const Specs& specs) {
  Value::Dict data;
  for (const auto& [key, column] : batch.columns) {
    Value facts = Value::Dict{{"shape", Value::list_of(column.values.shape())},
                              {"dtype", name_of(column.values.dtype())},
                              {"min", {}},
                              {"max", {}},
                              {"mean", {}},
                              {"stddev", {}},
                              {"seq_lens", Value::list_of(column.lengths)}};
    Value::List warnings;
    if (specs.contains(key)) {
      add_statistics(facts, warnings, batch, key);
      for (int64_t i = 0; i < batch.size(); ++i) {
        if (const std::optional<std::string> problem = find_invalid_label(batch.select({&i, 1}), key, specs.at(key))) {
          warnings.emplace_back(*problem);
        }
      }
    }
    facts.set("warnings", std::move(warnings));
    data.emplace_back(key, std::move(facts));
  }
  return data;
}

// A report is written as far as it can be: the device may be broken, or the disk full.
bool try_to(std::string_view what, const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const std::exception& error) {
    log::warning("the crash report cannot {}: {}", what, excerpt(message_of(error), 200));
    return false;
  }
}

// In a fresh process, since a failed CUDA kernel ruins the one that it ran in.
Value replay_in_new_process(const Path& folder) {
  const Path findings = folder / "findings.json";
  // It runs no code that this process has not run.
  const std::array<const char*, 7> arguments{"rtrain",         "replay",       folder.c_str(), "--findings",
                                             findings.c_str(), "--allow-code", nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (folder / "replay.log").c_str(), O_WRONLY | O_CREAT, 0666);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, "/proc/self/exe", &actions, nullptr, const_cast<char**>(arguments.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    throw Error("{}", system_reason(error));
  }
  waitpid(child, nullptr, 0);
  if (!std::filesystem::exists(findings)) {
    throw Error("the replay failed, see {}", folder / "replay.log");
  }
  Value result = parse_json(read_text(findings));
  std::filesystem::remove(findings);
  std::filesystem::remove(folder / "replay.log");
  return result;
}

void write_report_files(const Path& folder, const Value& report) {
  write_file(folder / "report.json", to_indented_json(report) + "\n");
  write_file(folder / "report.txt", describe_crash(report));
}

}  // namespace

CrashReporter::CrashReporter(const Experiment& experiment, int64_t rank)
    : experiment_(experiment),
      crash_folder_((experiment.run.folder ? experiment.run.folder->path() : Path(".")) / "crash"),
      rank_suffix_(rank == 0 ? "" : fmt::format("-rank-{}", rank)),
      fatal_signals_(crash_folder_ / fmt::format("signal-process-{}{}", getpid(), rank_suffix_)) {}

void CrashReporter::note_batch(const Activity& activity, const Batch& batch, const Pass& pass) {
  const Value facts = Value::Dict{{"format_version", kFormatVersion},
                                  {"activity", activity.name},
                                  {"from_training_run", is_in_training(experiment_)},
                                  {"epoch", pass.epoch},
                                  {"step", pass.step},
                                  {"seq_tags", Value::list_of(batch.tags)},
                                  {"culprit_seq_tags", Value::List{}},
                                  {"node", ""},
                                  {"data", Value::Dict{}}};
  fatal_signals_.describe(
      to_json(facts), fmt::format("  while {}, epoch {}, step {}\n  batch of {}: {}", activity.name, pass.epoch,
                                  pass.step, batch.size(), excerpt(fmt::to_string(fmt::join(batch.tags, ", ")), 300)));
}

void CrashReporter::note_step(Value line) {
  if (recent_steps_.size() == kRecentSteps) {
    recent_steps_.erase(recent_steps_.begin());
  }
  recent_steps_.push_back(std::move(line));
}

Path CrashReporter::new_folder(const Pass& pass) const {
  const std::string name = fmt::format("epoch-{:03}-step-{}{}", pass.epoch, pass.step, rank_suffix_);
  Path folder = crash_folder_ / name;
  for (int attempt = 2; std::filesystem::exists(folder); ++attempt) {
    folder = crash_folder_ / fmt::format("{}-{}", name, attempt);
  }
  return folder;
}

Value CrashReporter::first_report(const Failure& failure, const Activity& activity, const Batch& batch,
                                  const Pass& pass) const {
  Value memory;
  try_to("ask the device for its memory", [&] { memory = experiment_.model().device().memory(); });
  return Value::Dict{
      {"format_version", kFormatVersion},
      {"error", failure.message},
      {"activity", activity.name},
      {"from_training_run", is_in_training(experiment_)},
      {"epoch", pass.epoch},
      {"step", pass.step},
      {"node", failure.node},
      {"culprit_seq_tags", Value::list_of(failure.culprits)},
      {"verdict", ""},
      {"seq_tags", Value::list_of(batch.size() > 0 ? batch.tags : failure.culprits)},
      {"data", describe_data(batch, experiment_.model().specs())},
      {"recent_steps", recent_steps_},
      {"versions", Value::Dict{{"rtrain", version()}, {"libtorch", TORCH_VERSION}, {"compiler", __VERSION__}}},
      {"host", host_name()},
      {"memory", memory},
      {"stack_trace", Value::list_of(failure.stack ? failure.stack() : current_stack())},
      {"config", experiment_.config.resolved()}};
}

CrashReport CrashReporter::write(const Failure& failure, const Activity& activity, const Batch& batch,
                                 const Pass& pass) const {
  log::set_status_line("");
  const Path folder = new_folder(pass);
  const Model& model = experiment_.model();
  // A kernel that fails would also ruin the process that looks for the culprits, and the CPU says more about why.
  const std::string device =
      failure.message.find("CUDA error") != std::string::npos ? "cpu" : model.device().get().str();
  const bool replayable = batch.size() > 0 && try_to("save the batch", [&] {
                            CrashCase{batch,
                                      pass,
                                      activity.with_losses,
                                      activity.values,
                                      std::filesystem::absolute(experiment_.source.file),
                                      experiment_.config.resolved(),
                                      model.specs(),
                                      device,
                                      is_in_training(experiment_)}
                                .write(folder);
                          });
  Value report = first_report(failure, activity, batch, pass);
  const bool written = try_to("be written", [&] { write_report_files(folder, report); });

  if (replayable && written) {
    try_to("save the weights", [&] {
      write_torch_file(
          folder / CrashCase::kWeightsFile,
          Value::Dict{{"model", state_dict(model.network().parameters())}, {"format_version", kFormatVersion}});
      model.device().release_cached_memory();
    });
  }
  if (replayable && written && failure.kind != Failure::Kind::out_of_memory) {
    try_to("name the culprits", [&] {
      const Value findings = replay_in_new_process(folder);
      for (const char* key : {"reproduced", "node", "culprit_seq_tags", "verdict"}) {
        if (const Value* found = findings.find(key); found != nullptr && *found != "") {
          report.set(key, *found);
        }
      }
      write_report_files(folder, report);
    });
  }

  std::string summary = summarize_crash(report);
  if (written) {
    summary += fmt::format("\n  report: {}", folder / "report.txt");
  }
  if (replayable) {
    summary += fmt::format("\n  to run it again: rtrain replay {}{}", folder, has_loaded_code() ? " --allow-code" : "");
  }
  return {summary, !report.at("culprit_seq_tags").as_list().empty()};
}

void CrashReporter::fail(const Failure& failure, const Activity& activity, const Batch& batch, const Pass& pass) const {
  if (claim_failure()) {
    log::write(log::Level::error, write(failure, activity, batch, pass).summary);
  }
  throw Exit{failure.kind == Failure::Kind::loading ? 2 : 1};
}

}  // namespace rtrain
