#include "report/report_charts.h"

#include <algorithm>
#include <map>
#include <string>

namespace rtrain {
namespace {

Chart& chart_named(std::vector<Chart>& charts, const std::string& title, const std::string& x_name) {
  const auto found = std::ranges::find(charts, title, &Chart::title);
  return found != charts.end() ? *found : charts.emplace_back(Chart{title, x_name});
}

Chart chart_of(const std::vector<RunRecord>& runs, Curve RunRecord::* curve, Chart chart) {
  for (size_t i = 0; i < runs.size(); ++i) {
    chart.lines.push_back({i, runs[i].*curve});
  }
  return chart;
}

// A frame of audio is one sample, of which a second says little. Runs of release 1 have only that, though.
Chart speed_chart(const std::vector<RunRecord>& runs, Curve RunRecord::* frames, Curve RunRecord::* audio,
                  const std::string& x_name) {
  const bool all_have_audio =
      std::ranges::none_of(runs, [&](const RunRecord& run) { return (run.*audio).points().empty(); });
  return all_have_audio ? chart_of(runs, audio, {"hours of audio an hour", x_name, true})
                        : chart_of(runs, frames, {"frames per second", x_name, true});
}

std::map<std::string, Curve> score_curves(const RunRecord& run) {
  std::map<std::string, Curve> curves;
  for (const auto& [epoch, record] : run.epochs) {
    for (const auto& [name, score] : record.scores) {
      curves[name].add(static_cast<double>(epoch), score);
    }
  }
  return curves;
}

}  // namespace

std::vector<Chart> charts_by_epoch(const std::vector<RunRecord>& runs) {
  std::vector<Chart> charts;
  for (size_t i = 0; i < runs.size(); ++i) {
    for (const auto& [name, curve] : score_curves(runs[i])) {
      Chart::Line line{i, curve};
      if (const std::optional<int64_t> best = runs[i].best_epoch(name); best && !name.starts_with("train_")) {
        line.best_x = static_cast<double>(*best);
      }
      std::string title = name;
      if (const size_t split = name.find("_loss_"); split != std::string::npos) {
        line.variant = name.substr(0, split);
        title = name.substr(split + 1);
      }
      chart_named(charts, title, "epoch").lines.push_back(std::move(line));
    }
  }
  charts.push_back(speed_chart(runs, &RunRecord::epoch_frames_per_second, &RunRecord::epoch_audio_per_second, "epoch"));
  return charts;
}

std::vector<Chart> charts_by_step(const std::vector<RunRecord>& runs) {
  std::vector<Chart> charts;
  for (size_t i = 0; i < runs.size(); ++i) {
    for (const auto& [name, curve] : runs[i].losses) {
      chart_named(charts, "loss_" + name, "step").lines.push_back({i, curve});
    }
  }
  charts.push_back(chart_of(runs, &RunRecord::learning_rate, {"learning rate", "step", true}));
  charts.push_back(chart_of(runs, &RunRecord::gradient_norm, {"gradient norm", "step"}));
  charts.push_back(speed_chart(runs, &RunRecord::frames_per_second, &RunRecord::audio_per_second, "step"));
  return charts;
}

}  // namespace rtrain
