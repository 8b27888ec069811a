#include "report/report_page.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "base/json.h"
#include "report/chart.h"
#include "report/word_diff.h"
#include "support/scratch_folder.h"

namespace rtrain {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr std::string_view kStep =
    R"({"event": "step", "epoch": 1, "step": 0, "learning_rate": 0.1, "losses": {"ce": 4}, "seconds": 0.5, "frames": 8})"
    "\n";

std::string epoch_line(int epoch, double loss, double bleu) {
  return to_json(Value::Dict{{"event", "epoch"},
                             {"epoch", epoch},
                             {"learning_rate", 0.1},
                             {"scores", Value::Dict{{"dev_loss_ce", loss}, {"dev_bleu", bleu}}},
                             {"train_seconds", 2},
                             {"higher_is_better", Value::List{"dev_bleu"}}}) +
         '\n';
}

class Runs {
 public:
  void write(const std::string& name, std::string_view text) const {
    std::filesystem::create_directories((folder_.path() / name).parent_path());
    folder_.write(name, text);
  }
  void write_config(const std::string& run, std::string_view json) const {
    write(run + "/config.json", fmt::format(R"({{"format_version": 1, "config": {}}})", json));
  }
  RunRecord read(const std::string& run) const { return RunRecord::read(folder_.path() / run); }

 private:
  test::ScratchFolder folder_;
};

TEST_CASE("a long curve is thinned without losing its mean, its spikes or its failures") {
  Curve curve;
  constexpr int kValues = 100'003;
  for (int i = 0; i < kValues; ++i) {
    curve.add(i, i == 777 ? 1001 : i == 90'000 ? NAN : 1);
  }
  Curve::Point all = curve.points().front();
  for (size_t i = 1; i < curve.points().size(); ++i) {
    REQUIRE(curve.points()[i].first_x == all.last_x + 1);
    all.absorb(curve.points()[i]);
  }
  CHECK(std::ssize(curve.points()) <= Curve::kMaxPoints);
  CHECK(all.weight == kValues - 1);
  CHECK(all.weighted_sum == kValues + 999);
  CHECK((all.low == 1 && all.high == 1001 && all.has_non_finite && all.last_x == kValues - 1));
}

TEST_CASE("a chart has finite coordinates whatever its values") {
  using Numbers = std::vector<double>;
  const Numbers values =
      GENERATE(Numbers{0}, Numbers{5, 5}, Numbers{NAN}, Numbers{1, INFINITY, 2}, Numbers{-3, -3},
               Numbers{1e-320, 1e308}, Numbers{-1e308, 1e308}, Numbers{1e-9, 1e9}, Numbers{1e-320, 2e-320});
  Curve curve;
  for (size_t i = 0; i < values.size(); ++i) {
    curve.add(static_cast<double>(i), values[i]);
  }
  const std::string svg = Chart{"title", "step", GENERATE(false, true), {{0, curve}}}.draw().markup();
  CHECK_THAT(svg, ContainsSubstring("class=\"y\"") && !ContainsSubstring("nan") && !ContainsSubstring("inf"));
}

TEST_CASE("the best epoch follows the config's measure and its direction") {
  const Runs runs;
  runs.write("a/metrics.jsonl", epoch_line(1, NAN, 10) + epoch_line(2, 2, 30) + epoch_line(3, 1, 20));
  CHECK(runs.read("a").best_epoch("dev_bleu") == 2);
  runs.write_config("a", R"({"vars": {"m": "dev_loss_ce"}, "learning_rate_control_error_measure": "${m}"})");
  CHECK(runs.read("a").best_epoch() == 3);
  CHECK_THAT(report_page({runs.read("a")}), ContainsSubstring("<td>30 <small>epoch 2</small>"));
}

TEST_CASE("a line that is still being written is left out, and a damaged one is named") {
  const Runs runs;
  runs.write("a/metrics.jsonl", fmt::format("{0}\r\n{0}{{\"event\": \"st", kStep));
  CHECK(runs.read("a").num_steps == 2);
  CHECK(runs.read("a").frames_per_second.points().at(0).mean() == 16);
  runs.write("b/metrics.jsonl", fmt::format("{0}{{\"event\": \"step\"}}\n{0}", kStep));
  CHECK_THROWS_WITH(runs.read("b"), ContainsSubstring("metrics.jsonl:2: the entry \"step\" is missing"));
  CHECK_THROWS_WITH(runs.read("none"), ContainsSubstring("has this run been started?"));
}

TEST_CASE("a run without any step has a page without charts") {
  const Runs runs;
  runs.write("a/metrics.jsonl", "");
  CHECK_THAT(report_page({runs.read("a")}), ContainsSubstring("none yet") && !ContainsSubstring("<figure"));
}

TEST_CASE("runs are told apart by their folders and by the keys in which they differ") {
  const Runs runs;
  runs.write("small/run/metrics.jsonl", kStep);
  runs.write("large/run/metrics.jsonl", kStep);
  runs.write_config("small/run", R"({"same": 1, "net": {"width": 8}})");
  runs.write_config("large/run", R"({"same": 1, "net": {"width": 64, "dropout": 0.1}})");
  const std::string page = report_page({runs.read("small/run"), runs.read("large/run")});
  CHECK_THAT(page, ContainsSubstring(">small/run<") && ContainsSubstring(">large/run<"));
  CHECK_THAT(page, ContainsSubstring("<td>net.width</td><td><code>8</code></td><td><code>64</code></td>"));
  CHECK_THAT(page, ContainsSubstring("<td>net.dropout</td><td><small>not set</small>"));
  CHECK_THAT(page, !ContainsSubstring("<td>same</td>"));
}

TEST_CASE("the speed on audio is in hours of audio an hour") {
  const Runs runs;
  runs.write("text/metrics.jsonl", kStep);
  runs.write("audio/metrics.jsonl", R"({"audio_seconds": 30, )" + std::string(kStep.substr(1)));
  CHECK(runs.read("audio").audio_per_second.points().at(0).mean() == 60);
  CHECK_THAT(report_page({runs.read("audio")}), ContainsSubstring("hours of audio an hour"));
  CHECK_THAT(report_page({runs.read("text")}), !ContainsSubstring("hours of audio"));
}

TEST_CASE("a failure of forward or eval is no crash of the run") {
  const Runs runs;
  runs.write("a/metrics.jsonl", kStep);
  runs.write("a/crash/eval/report.json", R"({"error": "x", "activity": "scoring dev", "from_training_run": false})");
  runs.write("a/crash/release-1/report.json", R"({"error": "x", "activity": "forwarding", "step": 0})");
  runs.write("a/crash/dev/report.json", R"({"error": "in training", "activity": "scoring dev", "step": 9})");
  const RunRecord run = runs.read("a");
  REQUIRE(run.crashes.size() == 1);
  CHECK(run.crashes[0].error == "in training");
}

TEST_CASE("crashes are listed in order, even one whose report is cut off") {
  const Runs runs;
  runs.write("a/metrics.jsonl", kStep);
  runs.write("a/crash/s10/report.json", R"({"error": "late", "epoch": 1, "step": 10, "culprit_seq_tags": ["x", "y"]})");
  runs.write("a/crash/s9/report.json", R"({"error": "early", "epoch": 1, "step": 9, "node": null})");
  runs.write("a/crash/cut/report.json", R"({"error": )");
  const RunRecord run = runs.read("a");
  REQUIRE(run.crashes.size() == 3);
  CHECK(run.crashes[1].error == "early");
  CHECK_THAT(report_page({run}), ContainsSubstring("<td>x, y</td>") && ContainsSubstring("cannot be read"));
}

TEST_CASE("no text from a run becomes markup") {
  const Runs runs;
  const std::string name = "\"'><evil>&";
  const std::string text = to_json(name);
  runs.write(name + "/metrics.jsonl",
             fmt::format(R"({{"event":"step","step":0,"learning_rate":1,"seconds":1,"losses":{{{0}:1}}}})"
                         "\n"
                         R"({{"event":"epoch","epoch":1,"learning_rate":1,"train_seconds":1,"scores":{{{0}:1,{1}:1}},)"
                         R"("samples":{{{0}:[{{"seq_tag":{0},"reference":{0},"hypothesis":""}},)"
                         R"({{"seq_tag":"","reference":"","hypothesis":{0}}}]}}}})",
                         text, to_json(name + "_loss_" + name)));
  runs.write_config(name, fmt::format("{{{0}: {0}}}", text));
  runs.write(name + "/crash/" + name + "/report.json",
             fmt::format(R"({{"error":{0},"node":{0},"verdict":{0},"culprit_seq_tags":[{0}]}})", text));
  runs.write("other/metrics.jsonl", kStep);
  runs.write_config("other", R"({"a": 1})");
  const std::string page = report_page({runs.read(name), runs.read("other")});
  CHECK_THAT(page, ContainsSubstring("&#34;&#39;&#62;&#60;evil&#62;&#38;") && ContainsSubstring("<h2>Samples"));
  CHECK_THAT(page, !ContainsSubstring("<evil") && !ContainsSubstring("\"'") && !ContainsSubstring("http"));
}

TEST_CASE("wrong, extra and missing words of a hypothesis are marked") {
  CHECK(with_errors_marked("a  x c", "a b c").markup() == "a  <mark>x</mark> c");
  CHECK(with_errors_marked("x a b", "a b").markup() == "<mark>x</mark> a b");
  CHECK(with_errors_marked("a c", "a b c").markup() == R"(a<mark class="gap" title="missing: b"></mark> c)");
  CHECK(with_errors_marked("", "").empty());
}

}  // namespace
}  // namespace rtrain
