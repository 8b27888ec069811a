#include "formats/output_guard.h"

#include <fnmatch.h>

#include <algorithm>
#include <fstream>
#include <initializer_list>
#include <map>
#include <string>

#include "base/error.h"
#include "base/input_files.h"
#include "formats/file_kind.h"
#include "formats/output_file.h"

namespace rtrain {
namespace {

// Filled before a command starts any thread.
std::map<Path, OutputKind> guarded_outputs;

bool is_named_like(const Path& file, std::initializer_list<const char*> patterns) {
  return std::ranges::any_of(patterns, [&](const char* pattern) {
    return fnmatch(pattern, file.filename().c_str(), FNM_EXTMATCH | FNM_CASEFOLD) == 0;
  });
}

bool belongs_to_run(const Path& file) {
  const auto stands_beside = [&](const char* name) { return std::filesystem::exists(file.parent_path() / name); };
  return is_named_like(file, {"*.[0-9][0-9][0-9]*([0-9]).pt", "*.opt.pt", "*.step-*.state"}) ||
         (is_named_like(file, {"config.json", "metrics.jsonl", "train*.log", "trainer.lock"}) &&
          stands_beside("config.json") && stands_beside("metrics.jsonl")) ||
         (is_named_like(file, {"report.json", "report.txt", "batch.pt", "weights.pt"}) &&
          file.parent_path().parent_path().filename() == "crash");
}

// The first member of PyTorch's zip archives is NAME/data.pkl.
bool is_torch_archive(const Path& file) {
  std::string head(512, '\0');
  std::ifstream(file, std::ios::binary).read(head.data(), std::ssize(head));
  return head.starts_with("PK") && head.find("data.pkl") != std::string::npos;
}

// Words to follow "it is", or nothing if the file may be replaced.
std::string reason_to_keep(const Path& file, OutputKind kind) {
  if (is_input_file(file)) {
    return "an input of this command or its config";
  }
  if (is_named_like(file, {"*.yaml", "*.yml"})) {
    return "a config";
  }
  if (belongs_to_run(file)) {
    return "a file of a training run";
  }
  const std::string content = kind_of_file(file);
  if (is_torch_archive(file) || content == "a safetensors file" ||
      is_named_like(file, {"*.@(bin|safetensors).index.json"})) {
    return kind == OutputKind::model ? "" : "a checkpoint";
  }
  // No command writes these.
  const bool is_foreign = content.ends_with("recording") || content.ends_with("model") ||
                          content.ends_with("archive") || content.ends_with("pickle");
  return is_foreign ? content : "";
}

}  // namespace

void guard_output(const Path& file, OutputKind kind) {
  guarded_outputs[file] = kind;
  check_guarded_output(file);
}

void check_guarded_output(const Path& file) {
  const auto guarded = guarded_outputs.find(file);
  std::error_code missing;
  if (guarded == guarded_outputs.end() || is_stream(file) || !std::filesystem::is_regular_file(file, missing)) {
    return;
  }
  if (const std::string reason = reason_to_keep(std::filesystem::canonical(file), guarded->second); !reason.empty()) {
    throw InputError("will not replace {}: it is {}; choose another name for the output", file, reason);
  }
}

}  // namespace rtrain
