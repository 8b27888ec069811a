#include "diagnostics/profiler.h"

#include <algorithm>

#include "base/json.h"
#include "base/log.h"
#include "formats/output_file.h"

namespace rtrain {
namespace {

constexpr int64_t kTracedSteps = 50;

// LibTorch's callbacks carry no argument of their own.
Profiler* active = nullptr;

void wait_for(const Device& device) {
  try {
    device.synchronize();
  } catch (const c10::Error& error) {
    // A failed kernel fails the step's next call too, and that one writes the crash report.
    log::detail("{}", error.what_without_backtrace());
  }
}

// The layers of a stack share a row: "encoder.layers.*.ff".
std::string row_name(const std::string& path) {
  std::string name = path;
  constexpr std::string_view kLayers = "layers.";
  for (size_t at = name.find(kLayers); at != std::string::npos; at = name.find(kLayers, at)) {
    at += kLayers.size();
    const size_t end = std::min(name.find_first_not_of("0123456789", at), name.size());
    name.replace(at, end - at, end > at ? "*" : "");
  }
  return name;
}

}  // namespace

Profiler::Profiler(const Device& device) : device_(device) {
  active = this;
  const auto begin = [](const at::RecordFunction& function) -> std::unique_ptr<at::ObserverContext> {
    const std::string maker = active->maker_of(function.seqNr());
    active->open(maker.empty() ? "(objective)" : maker, true);
    return nullptr;
  };
  const auto end = [](const at::RecordFunction&, at::ObserverContext*) { active->close(); };
  callback_ =
      at::addGlobalCallback(at::RecordFunctionCallback(begin, end).scopes({at::RecordScope::BACKWARD_FUNCTION}));
}

Profiler::~Profiler() { at::removeCallback(callback_); }

void Profiler::enter(const std::string& path) {
  ModuleTimeline::enter(path);
  open(path, false);
}

void Profiler::leave(const std::string& path, const at::Tensor& result) {
  close();
  ModuleTimeline::leave(path, result);
}

void Profiler::measure(const std::string& name, const std::function<void()>& work) {
  open(name, false);
  work();
  // A batch that ran out of memory never left its modules.
  while (!open_.empty()) {
    close();
  }
}

void Profiler::end_step() {
  ++steps_;
  forget();
}

void Profiler::open(std::string name, bool backward) {
  wait_for(device_);
  open_.push_back({std::move(name), backward, clock_.seconds(), 0, device_.allocated_bytes(), 0});
}

void Profiler::close() {
  wait_for(device_);
  const Span span = std::move(open_.back());
  open_.pop_back();
  const double seconds = clock_.seconds() - span.start;
  const int64_t bytes = device_.allocated_bytes() - span.start_bytes;
  Row& row = rows_[row_name(span.name)];
  (span.backward ? row.backward : row.forward) += seconds - span.inner_seconds;
  if (!open_.empty()) {
    row.bytes += span.backward ? 0 : bytes - span.inner_bytes;
    open_.back().inner_seconds += seconds;
    open_.back().inner_bytes += bytes;
  }
  if (steps_ < kTracedSteps) {
    trace_.emplace_back(Value::Dict{{"name", span.name},
                                    {"cat", span.backward ? "backward" : "forward"},
                                    {"ph", "X"},
                                    {"ts", span.start * 1e6},
                                    {"dur", seconds * 1e6},
                                    {"pid", 0},
                                    {"tid", 0}});
  }
}

void Profiler::finish(const Path& trace_file) const {
  std::vector<std::pair<std::string, Row>> rows(rows_.begin(), rows_.end());
  const auto seconds_of = [](const auto& entry) { return entry.second.forward + entry.second.backward; };
  std::ranges::sort(rows, std::greater{}, seconds_of);
  double total = 0;
  for (const auto& entry : rows) {
    total += seconds_of(entry);
  }
  const auto steps = double(std::max<int64_t>(steps_, 1));
  std::string table =
      fmt::format("profile of {} steps, each module without its sub-modules:\n{:>7} {:>11} {:>12} {:>8}", steps_,
                  "share", "forward ms", "backward ms", "kept MB");
  for (const auto& entry : rows) {
    const Row& row = entry.second;
    table += fmt::format("\n{:6.1f}% {:11.2f} {:12.2f} {:8.1f}  {}", 100 * seconds_of(entry) / total,
                         1e3 * row.forward / steps, 1e3 * row.backward / steps, double(row.bytes) / steps / 1e6,
                         entry.first);
  }
  write_file(trace_file, to_json(Value::Dict{{"traceEvents", trace_}}));
  log::info("{}\nChrome trace: {}", table, trace_file);
}

}  // namespace rtrain
