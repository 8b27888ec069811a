#include "diagnostics/crash_text.h"

#include <fmt/ranges.h>

#include <span>
#include <vector>

#include "base/json.h"
#include "base/text.h"

namespace rtrain {
namespace {

using Lines = std::vector<std::string>;

// How much of each list is shown.
struct Room {
  size_t tags, warnings, steps, message_bytes;
};

constexpr Room kTerminal{8, 5, 8, 400};
constexpr Room kFile{SIZE_MAX, SIZE_MAX, SIZE_MAX, SIZE_MAX};

std::string list_tags(const Value::List& tags, size_t most) {
  Lines shown;
  for (const Value& tag : std::span(tags).first(std::min(most, tags.size()))) {
    shown.push_back(excerpt(tag.as_string(), 200));
  }
  const std::string rest = tags.size() > most ? fmt::format(" and {} more", tags.size() - most) : "";
  return fmt::format("{}{}", fmt::join(shown, ", "), rest);
}

void add_recent_steps(Lines& lines, const Value::List& steps, size_t most) {
  if (!steps.empty()) {
    lines.emplace_back("  recent steps:");
  }
  for (const Value& step : std::span(steps).last(std::min(most, steps.size()))) {
    std::string line = fmt::format("    step {}: rate {:.3g}, gradient norm {:.3g}", step.at("step").as_int(),
                                   step.at("learning_rate").as_number(), step.at("grad_norm").as_number());
    for (const auto& [name, value] : step.at("losses").as_dict()) {
      line += fmt::format(", {} {:.4g}", name.as_string(), value.as_number());
    }
    lines.push_back(line);
  }
}

Lines overview(const Value& report, const Room& room, bool with_steps) {
  const std::string& error = report.at("error").as_string();
  Lines lines{excerpt(error.substr(0, error.find('\n')), room.message_bytes)};
  const Value::List& culprits = report.at("culprit_seq_tags").as_list();
  if (!culprits.empty()) {
    lines.push_back("  culprits: " + list_tags(culprits, room.tags));
  }
  if (const std::string& verdict = report.at("verdict").as_string(); !verdict.empty()) {
    lines.push_back("  " + verdict);
  }
  if (const std::string& node = report.at("node").as_string(); !node.empty()) {
    lines.push_back("  node: " + node);
  }
  lines.push_back(fmt::format("  while {}, epoch {}, step {}", report.at("activity").as_string(),
                              report.at("epoch").as_int(), report.at("step").as_int()));
  if (const Value::List& tags = report.at("seq_tags").as_list(); !tags.empty()) {
    lines.push_back(fmt::format("  batch of {}: {}", tags.size(), list_tags(tags, room.tags)));
  }
  size_t warnings = 0;
  for (const auto& [key, facts] : report.at("data").as_dict()) {
    for (const Value& warning : facts.at("warnings").as_list()) {
      if (warning != error && warnings++ < room.warnings) {
        lines.push_back("  data: " + excerpt(warning.as_string(), room.message_bytes));
      }
    }
  }
  if (with_steps) {
    add_recent_steps(lines, report.at("recent_steps").as_list(), room.steps);
  }
  return lines;
}

}  // namespace

std::string summarize_crash(const Value& report) {
  const bool blameless = report.at("culprit_seq_tags").as_list().empty();
  return fmt::to_string(fmt::join(overview(report, kTerminal, blameless), "\n"));
}

std::string describe_crash(const Value& report) {
  std::string text = fmt::format("{}\n", fmt::join(overview(report, kFile, true), "\n"));
  if (const std::string& error = report.at("error").as_string(); error.find('\n') != std::string::npos) {
    text += fmt::format("\nWhole message\n{}\n", error);
  }
  text += "\nData\n";
  for (const auto& [key, facts] : report.at("data").as_dict()) {
    text += fmt::format("  {}\n", key.as_string());
    for (const auto& [name, value] : facts.as_dict()) {
      text += fmt::format("    {}: {}\n", name.as_string(), to_json(value));
    }
  }
  text += fmt::format("\nVersions\n  {}\n\nMemory\n  {}\n\nNative stack\n", to_json(report.at("versions")),
                      to_json(report.at("memory")));
  for (const Value& frame : report.at("stack_trace").as_list()) {
    text += fmt::format("  {}\n", frame.as_string());
  }
  return text + fmt::format("\nConfig\n{}\n", to_indented_json(report.at("config")));
}

}  // namespace rtrain
