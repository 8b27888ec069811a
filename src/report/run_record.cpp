#include "report/run_record.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <set>
#include <tuple>

#include "base/error.h"
#include "base/json.h"
#include "base/located.h"
#include "config/config.h"
#include "formats/format_version.h"
#include "formats/text_file.h"
#include "runlog/metrics_log.h"

namespace rtrain {
namespace {

// Nothing for a key that is missing or null.
const Value* given(const Value& dict, const char* key) {
  const Value* value = dict.find(key);
  return value == nullptr || value->is_null() ? nullptr : value;
}

void add_step(RunRecord& run, const Value& line) {
  const auto step = static_cast<double>(line.at("step").as_int());
  ++run.num_steps;
  run.learning_rate.add(step, line.at("learning_rate").as_number());
  for (const auto& [name, loss] : line.at("losses").as_dict()) {
    run.losses[name.as_string()].add(step, loss.as_number());
  }
  const Value* updated = given(line, "updated");
  if (const Value* norm = given(line, "grad_norm"); norm != nullptr && (updated == nullptr || updated->as_bool())) {
    run.gradient_norm.add(step, norm->as_number());
  }
  const double seconds = line.at("seconds").as_number();
  if (const Value* frames = given(line, "frames"); frames != nullptr && seconds > 0) {
    run.frames_per_second.add(step, frames->as_number() / seconds, seconds);
  }
  if (const Value* audio = given(line, "audio_seconds"); audio != nullptr && seconds > 0) {
    run.audio_per_second.add(step, audio->as_number() / seconds, seconds);
  }
}

void add_samples(RunRecord& run, int64_t epoch, const Value& by_dataset) {
  for (const auto& [dataset, list] : by_dataset.as_dict()) {
    RunRecord::Samples samples{epoch, {}};
    for (const Value& sample : list.as_list()) {
      samples.items.push_back(
          {sample.at("seq_tag").as_string(), sample.at("reference").as_string(), sample.at("hypothesis").as_string()});
    }
    if (!samples.items.empty()) {
      run.samples[dataset.as_string()] = std::move(samples);
    }
  }
}

void add_epoch(RunRecord& run, const Value& line) {
  const int64_t epoch = line.at("epoch").as_int();
  add_epoch_line(run.epochs, line);
  const double seconds = line.at("train_seconds").as_number();
  run.train_seconds += seconds;
  if (const Value* audio = given(line, "audio_seconds"); audio != nullptr && seconds > 0) {
    run.epoch_audio_per_second.add(static_cast<double>(epoch), audio->as_number() / seconds);
  }
  if (const Value* speed = given(line, "frames_per_second")) {
    run.epoch_frames_per_second.add(static_cast<double>(epoch), speed->as_number());
  }
  if (const Value* names = given(line, "higher_is_better")) {
    for (const Value& name : names->as_list()) {
      run.ranking.higher_is_better.insert(name.as_string());
    }
  }
  if (const Value* samples = given(line, "samples")) {
    add_samples(run, epoch, *samples);
  }
}

void read_metrics(RunRecord& run) {
  const Path file = run.folder / "metrics.jsonl";
  std::ifstream stream(file, std::ios::binary);
  if (!stream) {
    throw InputError("cannot read {}: {}; has this run been started?", file, system_reason(errno));
  }
  int64_t number = 0;
  for (std::string text; std::getline(stream, text);) {
    ++number;
    if (text.find_first_not_of(" \t\r") == std::string::npos) {
      continue;
    }
    try {
      const Value line = parse_json(text);
      if (line.at("event") == "step") {
        add_step(run, line);
      } else if (line.at("event") == "epoch") {
        add_epoch(run, line);
      }
    } catch (const InputError& error) {
      // The trainer may be in the middle of the last line.
      if (!stream.eof()) {
        throw InputError("{}:{}: {}", file, number, error.what());
      }
    }
  }
}

void read_config(RunRecord& run) {
  const Path file = run.folder / "config.json";
  if (!std::filesystem::exists(file)) {
    return;
  }
  const std::string text = read_text(file);
  const auto where = [&] { return file.string(); };
  located(where, [&] {
    const Value stored = parse_json(text);
    require_known_format(stored, file);
    run.config = stored.at("config").as_dict();
  });
  run.ranking.measure = Config::parse(to_json(run.config), file).root().get("learning_rate_control_error_measure", "");
}

// `forward` and `eval` leave their reports in the same folder. In release 1 only the activity and the step tell.
bool is_from_training_run(const Value& report) {
  if (const Value* stated = given(report, "from_training_run")) {
    return stated->as_bool();
  }
  const Value* activity = given(report, "activity");
  const Value* step = given(report, "step");
  return activity == nullptr || *activity == "training" || step == nullptr || step->as_int() > 0;
}

std::optional<RunRecord::Crash> read_crash(const Path& run_folder, const Path& folder) {
  try {
    const Value report = parse_json(read_text(run_folder / folder / "report.json"));
    if (!is_from_training_run(report)) {
      return std::nullopt;
    }
    const auto text = [&](const char* key) { return given(report, key) != nullptr ? report.at(key).as_string() : ""; };
    const auto number = [&](const char* key) {
      return given(report, key) != nullptr ? std::optional(report.at(key).as_int()) : std::nullopt;
    };
    RunRecord::Crash crash{folder, text("error"), number("epoch"), number("step"), text("node"), text("verdict")};
    if (const Value* tags = given(report, "culprit_seq_tags")) {
      crash.culprits = tags->as_strings();
    }
    return crash;
  } catch (const InputError& error) {
    // A dying process may not get to finish its report. It has crashed all the same.
    return RunRecord::Crash{folder, fmt::format("the report cannot be read: {}", error.what())};
  }
}

void read_crashes(RunRecord& run) {
  std::error_code no_such_folder;
  for (const auto& entry : std::filesystem::directory_iterator(run.folder / "crash", no_such_folder)) {
    if (!std::filesystem::exists(entry.path() / "report.json")) {
      continue;
    }
    if (std::optional<RunRecord::Crash> crash = read_crash(run.folder, "crash" / entry.path().filename())) {
      run.crashes.push_back(std::move(*crash));
    }
  }
  std::ranges::sort(run.crashes, {}, [](const RunRecord::Crash& c) { return std::tie(c.epoch, c.step, c.folder); });
}

}  // namespace

RunRecord RunRecord::read(const Path& folder) {
  RunRecord run;
  run.folder = folder;
  read_metrics(run);
  read_config(run);
  read_crashes(run);
  return run;
}

std::optional<int64_t> RunRecord::best_epoch(const std::string& score) const {
  std::set<int64_t> all;
  for (const auto& entry : epochs) {
    all.insert(entry.first);
  }
  const std::vector<int64_t> ranked = ranking.best_first(epochs, all, score);
  return ranked.empty() ? std::nullopt : std::optional(ranked.front());
}

}  // namespace rtrain
