#include "report/report_page.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "base/json.h"
#include "base/text.h"
#include "base/version.h"
#include "report/page_assets.h"
#include "report/report_charts.h"
#include "report/word_diff.h"

namespace rtrain {
namespace {

constexpr size_t kMaxCulpritsShown = 20;

std::string last_parts(const Path& folder, size_t count) {
  std::vector<std::string> parts;
  for (const Path& part : folder.relative_path()) {
    parts.push_back(part.string());
  }
  return fmt::format("{}", fmt::join(parts.end() - std::min(count, parts.size()), parts.end(), "/"));
}

// As many parts from the end of each folder's path as it takes to tell them apart.
std::vector<std::string> short_names(const std::vector<RunRecord>& runs) {
  std::vector<std::string> names;
  for (size_t count = 1;; ++count) {
    std::vector<std::string> longer;
    longer.reserve(runs.size());
    for (const RunRecord& run : runs) {
      longer.push_back(last_parts(run.folder, count));
    }
    if (longer == names || std::set(longer.begin(), longer.end()).size() == runs.size()) {
      return longer;
    }
    names = std::move(longer);
  }
}

std::string duration(double seconds) {
  return seconds < 100    ? fmt::format("{:.1f} s", seconds)
         : seconds < 6000 ? fmt::format("{:.1f} min", seconds / 60)
                          : fmt::format("{:.1f} h", seconds / 3600);
}

void flatten(const Value& value, const std::string& path, std::map<std::string, std::string>& entries) {
  if (!value.is_dict() || value.as_dict().empty()) {
    entries[path] = value.is_string() ? value.as_string() : to_json(value);
    return;
  }
  for (const auto& [key, child] : value.as_dict()) {
    flatten(child, path.empty() ? key.as_string() : path + '.' + key.as_string(), entries);
  }
}

std::set<std::string> score_names(const RunRecord& run) {
  std::set<std::string> names;
  for (const auto& [epoch, record] : run.epochs) {
    for (const auto& score : record.scores) {
      names.insert(score.first);
    }
  }
  return names;
}

Html section(std::string_view title, const Html& content) {
  return content.empty() ? Html() : html("<h2>{}</h2>\n{}\n", title, content);
}

Html table(const Html& rows, std::string_view style = "") {
  return rows.empty() ? Html() : html(R"(<div class="card {}"><table>{}</table></div>)", style, rows);
}

Html chart_grid(const std::vector<Chart>& charts) {
  Html figures;
  for (const Chart& chart : charts) {
    figures += chart.draw();
  }
  return figures.empty() ? Html() : html(R"(<div class="charts">{}</div>)", figures);
}

Html best_epoch_cell(const RunRecord& run) {
  const std::optional<int64_t> best = run.best_epoch();
  if (!best) {
    return html("<td>none yet</td>");
  }
  const Scores& scores = run.epochs.at(*best).scores;
  const std::string name = run.ranking.main_score(scores);
  return html("<td>{} <small>{} {}</small></td>", *best, name, short_number(scores.at(name)));
}

Html epoch_table(const RunRecord& run) {
  Html rows = html("<tr><th>epoch</th><th>learning rate</th>");
  std::map<std::string, std::optional<int64_t>> best_epochs;
  for (const std::string& name : score_names(run)) {
    rows += html("<th>{}</th>", name);
    best_epochs[name] = run.best_epoch(name);
  }
  for (const auto& [epoch, record] : run.epochs) {
    rows += html("</tr>\n<tr><td>{}</td><td>{}</td>", epoch, short_number(record.learning_rate));
    for (const auto& [name, best] : best_epochs) {
      const std::string score = record.scores.contains(name) ? short_number(record.scores.at(name)) : "";
      rows += best == epoch ? html("<td><b>{}</b></td>", score) : html("<td>{}</td>", score);
    }
  }
  return html("<table>{}</tr></table>", rows);
}

Html crash_rows(const RunRecord::Crash& crash) {
  Html rows = html(R"(<tr><th>error</th><td class="bad">{}</td></tr>)",
                   excerpt(crash.error.substr(0, crash.error.find('\n')), 1000));
  const auto add = [&](std::string_view name, const std::string& text) {
    if (!text.empty()) {
      rows += html("<tr><th>{}</th><td>{}</td></tr>", name, text);
    }
  };
  const size_t shown = std::min(crash.culprits.size(), kMaxCulpritsShown);
  const size_t others = crash.culprits.size() - shown;
  add("at", crash.epoch && crash.step ? fmt::format("epoch {}, step {}", *crash.epoch, *crash.step) : "");
  add("node", crash.node);
  add("culprits", fmt::format("{}{}", fmt::join(crash.culprits.begin(), crash.culprits.begin() + shown, ", "),
                              others > 0 ? fmt::format(" and {} more", others) : ""));
  add("verdict", crash.verdict);
  add("report", crash.folder.string());
  return rows;
}

class Page {
 public:
  explicit Page(const std::vector<RunRecord>& runs) : runs_(runs), names_(short_names(runs)) {}

  Html write() const {
    Html body = overview();
    body += section("Crashes", crashes());
    body += section("By epoch", chart_grid(charts_by_epoch(runs_)));
    body += section("By step", chart_grid(charts_by_step(runs_)));
    body += section("Best epochs", best_epochs());
    body += section("Config differences", config_differences());
    body += section("Samples", samples());
    body += section("Details", details());
    return html(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="rtrain {0}">
<link rel="icon" href="data:,">
<title>rtrain: {1}</title>
<style>{2}</style>
</head>
<body>
<h1>{1}</h1>
{3}<script>{4}</script>
</body>
</html>
)",
                version(), runs_.size() == 1 ? names_[0] : fmt::format("{} runs", runs_.size()),
                Html::trusted(kPageStyle), body, Html::trusted(kPageScript));
  }

 private:
  Html name(size_t run) const { return html(R"(<span class="name {}">{}</span>)", run_classes(run), names_[run]); }

  Html heading_row(std::string_view first) const {
    Html cells = html("<th>{}</th>", first);
    for (size_t i = 0; i < runs_.size(); ++i) {
      cells += html("<th>{}</th>", name(i));
    }
    return html("<tr>{}</tr>\n", cells);
  }

  Html overview() const {
    Html rows = html(
        "<tr><th>run</th><th>epochs</th><th>steps</th><th>training time</th><th>best epoch</th><th>crashes</th></tr>");
    for (size_t i = 0; i < runs_.size(); ++i) {
      const RunRecord& run = runs_[i];
      rows += html(
          R"(<tr><td><label class="{}" title="{}"><input type="checkbox" data-run="{}" autocomplete="off" checked>{}</label></td>)",
          run_classes(i), run.folder.string(), i, name(i));
      rows += html("<td>{}</td><td>{}</td><td>{}</td>{}", run.epochs.size(), run.num_steps, duration(run.train_seconds),
                   best_epoch_cell(run));
      rows += html("<td class=\"{}\">{}</td></tr>\n", run.crashes.empty() ? "" : "bad", run.crashes.size());
    }
    return table(rows);
  }

  Html crashes() const {
    Html cards;
    for (size_t i = 0; i < runs_.size(); ++i) {
      for (const RunRecord::Crash& crash : runs_[i].crashes) {
        cards += table(html("<tr><th>run</th><td>{}</td></tr>{}", name(i), crash_rows(crash)), "crash");
      }
    }
    return cards;
  }

  Html best_epochs() const {
    std::set<std::string> scores;
    for (const RunRecord& run : runs_) {
      scores.merge(score_names(run));
    }
    Html rows;
    for (const std::string& score : scores) {
      rows += best_epochs_row(score);
    }
    return rows.empty() ? rows : table(heading_row("score") += rows);
  }

  // The best run is in bold.
  Html best_epochs_row(const std::string& score) const {
    std::vector<std::optional<int64_t>> epochs;
    std::vector<double> badness;
    double least = std::numeric_limits<double>::infinity();
    for (const RunRecord& run : runs_) {
      const std::optional<int64_t> epoch = epochs.emplace_back(run.best_epoch(score));
      badness.push_back(epoch ? run.ranking.badness(run.epochs.at(*epoch).scores, score).value_or(NAN) : NAN);
      least = std::fmin(least, badness.back());
    }
    Html cells;
    for (size_t i = 0; i < runs_.size(); ++i) {
      if (!epochs[i]) {
        cells += html("<td></td>");
        continue;
      }
      const std::string value = short_number(runs_[i].epochs.at(*epochs[i]).scores.at(score));
      const bool wins = runs_.size() > 1 && badness[i] == least;
      cells += html("<td>{} <small>epoch {}</small></td>", wins ? html("<b>{}</b>", value) : Html::escaped(value),
                    *epochs[i]);
    }
    return html("<tr><td>{}</td>{}</tr>\n", score, cells);
  }

  Html config_differences() const {
    std::vector<std::map<std::string, std::string>> configs(runs_.size());
    std::map<std::string, std::vector<std::string>> values;
    for (size_t i = 0; i < runs_.size(); ++i) {
      if (!runs_[i].config.is_null()) {
        flatten(runs_[i].config, "", configs[i]);
      }
      for (const auto& [key, value] : configs[i]) {
        values[key].push_back(value);
      }
    }
    const auto known = std::ranges::count_if(runs_, [](const RunRecord& run) { return !run.config.is_null(); });
    Html rows;
    for (const auto& [key, seen] : values) {
      if (std::ranges::count(seen, seen.front()) == known) {
        continue;
      }
      rows += html("<tr><td>{}</td>", key);
      for (size_t i = 0; i < runs_.size(); ++i) {
        rows += configs[i].contains(key)
                    ? html("<td><code>{}</code></td>", excerpt(configs[i].at(key), 300))
                    : html("<td><small>{}</small></td>", runs_[i].config.is_null() ? "unknown" : "not set");
      }
      rows += html("</tr>\n");
    }
    return rows.empty() ? rows : table(heading_row("key") += rows);
  }

  Html samples() const {
    struct Group {
      std::string dataset;
      const RunRecord::Sample* first;
      Html rows{};
    };
    std::vector<Group> groups;
    for (size_t i = 0; i < runs_.size(); ++i) {
      for (const auto& entry : runs_[i].samples) {
        for (const RunRecord::Sample& sample : entry.second.items) {
          const auto found = std::ranges::find_if(groups, [&](const Group& group) {
            return group.dataset == entry.first && group.first->seq_tag == sample.seq_tag &&
                   group.first->reference == sample.reference;
          });
          Group& group = found != groups.end() ? *found : groups.emplace_back(Group{entry.first, &sample});
          group.rows += html("<tr><th>{} <small>epoch {}</small></th><td>{}</td></tr>", name(i), entry.second.epoch,
                             with_errors_marked(sample.hypothesis, sample.reference));
        }
      }
    }
    Html bodies;
    for (const Group& group : groups) {
      bodies += html("<tbody><tr><th>{}: {}</th><td>{}</td></tr>{}</tbody>\n", group.dataset,
                     excerpt(group.first->seq_tag), group.first->reference, group.rows);
    }
    return table(bodies, "samples");
  }

  Html details() const {
    Html result;
    for (size_t i = 0; i < runs_.size(); ++i) {
      if (!runs_[i].epochs.empty()) {
        result += html("<details><summary>{} every epoch</summary>{}</details>\n", name(i), epoch_table(runs_[i]));
      }
      if (!runs_[i].config.is_null()) {
        result += html("<details><summary>{} config</summary><pre>{}</pre></details>\n", name(i),
                       to_indented_json(runs_[i].config));
      }
    }
    return result;
  }

  const std::vector<RunRecord>& runs_;
  std::vector<std::string> names_;
};

}  // namespace

std::string report_page(const std::vector<RunRecord>& runs) { return Page(runs).write().markup(); }

}  // namespace rtrain
