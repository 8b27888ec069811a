#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "runlog/metrics_log.h"
#include "runlog/tensorboard.h"
#include "support/scratch_folder.h"

namespace rtrain {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("the best epoch is chosen by one score, which is not a detail of another") {
  CHECK(Ranking{}.main_score({{"train_loss_grad_norm:p2", 1}, {"train_loss_mse", 1}}) == "train_loss_mse");
  const History history{{1, {1.0, {{"train_loss_ce", 0.1}}, {}}},
                        {2, {1.0, {{"dev_loss_ce", 3}, {"train_loss_ce", 0.1}}, {}}},
                        {3, {1.0, {{"dev_loss_ce", 2}, {"train_loss_ce", 0.1}}, {}}}};
  CHECK(Ranking{}.best_first(history, {1, 2, 3}) == std::vector<int64_t>{3, 2});
}

TEST_CASE("the metrics log drops what a kill or a power cut left at its end") {
  const test::ScratchFolder folder;
  const Path file = folder.write("metrics.jsonl", std::string("{\"step\":0}\n{\"step\":1}\n\0\0\n{\"st", 29));
  MetricsLog(file, [](const Value& event) { return event.at("step").as_int() < 1; }).append(Value::Dict{{"step", 5}});
  CHECK(folder.read("metrics.jsonl") == "{\"step\":0}\n{\"step\":5}\n");
}

TEST_CASE("a learning_rate_file reads back as it was written") {
  const test::ScratchFolder folder;
  const History written{{1, {0.05, {{"dev_loss_ce", 1.25}, {"it's", INFINITY}}, {{":meta:device", "cpu"}}}}};
  write_learning_rate_file(folder.path() / "rates", written);
  const EpochRecord read = read_learning_rate_file(folder.path() / "rates").at(1);
  CHECK(read.learning_rate == 0.05);
  CHECK(read.scores == written.at(1).scores);
  CHECK(Value(read.notes) == Value(written.at(1).notes));
}

TEST_CASE("a scalar is written as a framed TensorBoard event") {
  using namespace std::string_view_literals;
  const test::ScratchFolder folder;
  TensorBoardWriter writer(folder.path() / "events");
  writer.add_scalar("loss", 1.5, 300);
  writer.flush();
  const Path file = std::filesystem::directory_iterator(folder.path() / "events")->path();
  CHECK_THAT(file.filename().string(), ContainsSubstring("tfevents"));

  const std::string bytes = folder.read("events" / file.filename());
  // The length of the first event, and its checksum.
  CHECK(bytes.starts_with("\x1a\0\0\0\0\0\0\0\x12\x9b\xd8\x2d"sv));
  CHECK(bytes.substr(0, bytes.size() - 4).ends_with("\x10\xac\x02\x2a\x0d\x0a\x0b\x0a\x04loss\x15\0\0\xc0\x3f"sv));
}

TEST_CASE("an event folder that cannot be made is an error that names it") {
  const test::ScratchFolder folder;
  CHECK_THROWS_WITH(TensorBoardWriter(folder.write("file", "") / "events"), ContainsSubstring("file/events"));
}

}  // namespace rtrain
