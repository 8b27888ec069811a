#include "checkpoint/checkpoint_tools.h"

#include <fcntl.h>

#include <cmath>
#include <cstdio>

#include "base/json.h"
#include "formats/literal.h"
#include "formats/safetensors.h"
#include "formats/support.h"
#include "formats/torch_file.h"

namespace rtrain {
namespace {

using Catch::Matchers::ContainsSubstring;

class Checkpoints {
 public:
  Path path(const std::string& name) const { return folder_.path() / name; }

  Path save(int64_t epoch, const Value::Dict& model) const {
    Path file = path(fmt::format("epoch.{}.pt", epoch));
    write_torch_file(file, Value::Dict{{"model", model}, {"epoch", epoch}, {"step", 10 * epoch}});
    return file;
  }

  std::string inspect(const Path& file, bool as_json) const {
    std::fflush(stdout);
    const Descriptor original(dup(STDOUT_FILENO), "standard output");
    dup2(Descriptor::for_writing(path("printed"), O_WRONLY | O_CREAT | O_TRUNC, "printed").number(), STDOUT_FILENO);
    inspect_checkpoint(file, as_json);
    dup2(original.number(), STDOUT_FILENO);
    return folder_.read("printed");
  }

 private:
  test::ScratchFolder folder_;
};

Value::Dict tied_model(float weight, int64_t counter) {
  const Array tied = Array::of<float>({weight, 1});
  return {{"embedding", tied}, {"output", tied}, {"counter", Array::of<int64_t>({counter}, {})}};
}

TEST_CASE("inspecting a checkpoint gives statistics of the finite values and counts the others") {
  const Checkpoints files;
  const Array weight = Array::of<float>({1, 3, NAN, INFINITY}, {2, 2});
  const Path file = files.save(2, {{"a.weight", weight}, {"b.weight", weight}, {"empty", Array()}});

  const Value report = parse_json(files.inspect(file, true));
  CHECK(to_literal(report.at("values")) == "{'epoch': 2, 'step': 20}");
  CHECK(to_literal(report.at("tensors").as_list().at(1)) ==
        "{'name': 'b.weight', 'shape': [2, 2], 'dtype': 'float32', 'min': 1.0, 'max': 3.0, 'mean': 2.0, "
        "'stddev': 1.0, 'non_finite': 2, 'same_as': 'a.weight'}");
  CHECK_THAT(files.inspect(file, false), ContainsSubstring("3 tensors, 4 elements, 2 not finite"));
}

TEST_CASE("an optimizer file can be inspected, but neither averaged nor exported") {
  const Checkpoints files;
  const Path file = test::fixture("reference/training/resume_from_returnn/run/epoch.002.opt.pt");
  CHECK_THAT(files.inspect(file, false), ContainsSubstring("optimizer.state.0."));
  CHECK_REFUSED(average_checkpoints({file}, files.path("out.pt")), "has no parameters under the key 'model'");
  CHECK_REFUSED(export_checkpoint(file, files.path("out.safetensors")), "has no parameters under the key 'model'");
}

TEST_CASE("an average is summed in double, keeps ties and takes its counters from the latest file") {
  const Checkpoints files;
  average_checkpoints(
      {files.save(1, tied_model(1e9F, 5)), files.save(3, tied_model(3, 7)), files.save(2, tied_model(-1e9F, 6))},
      files.path("out.pt"));
  const Value average = read_torch_file(files.path("out.pt"));
  CHECK(to_literal(average) ==
        "{'model': {'embedding': [1.0, 1.0], 'output': [1.0, 1.0], 'counter': 7}, 'epoch': 3, 'step': 30}");
  CHECK(average.at("model").at("embedding").as_array().data() == average.at("model").at("output").as_array().data());
}

TEST_CASE("tensors that are tied in only one file are averaged apart") {
  const Checkpoints files;
  Value::Dict untied = tied_model(2, 0);
  untied[1].second = Array::of<float>({4, 1});
  average_checkpoints({files.save(1, tied_model(0, 0)), files.save(2, untied)}, files.path("out.safetensors"));
  const Value average = read_safetensors(files.path("out.safetensors"));
  CHECK(to_literal(average.at("embedding")) == "[1.0, 1.0]");
  CHECK(to_literal(average.at("output")) == "[2.0, 1.0]");
}

TEST_CASE("checkpoints of different models are not averaged") {
  const Checkpoints files;
  const Path output = files.path("out.pt");
  const Path small = files.save(1, {{"a", Array::of<float>({1})}});
  const Path large = files.save(2, {{"a", Array::of<float>({1})}, {"b", Array::of<float>({1})}});
  const Path wide = files.save(3, {{"a", Array::of<float>({1, 2})}});
  CHECK_REFUSED(average_checkpoints({small, large}, output), "epoch.2.pt has 'b'");
  CHECK_REFUSED(average_checkpoints({large, small}, output), "epoch.1.pt lacks 'b'");
  CHECK_REFUSED(average_checkpoints({small, wide}, output), "'a' is float32 [2] in");
  CHECK_REFUSED(average_checkpoints({small}, small), "it is an input of this command");
  CHECK_FALSE(std::filesystem::exists(output));
}

TEST_CASE("a model with nested parts is refused, not exported without them") {
  const Checkpoints files;
  const Path nested =
      files.save(1, {{"a", Array::of<float>({1})}, {"encoder", Value::Dict{{"b", Array::of<float>({1})}}}});
  CHECK_REFUSED(export_checkpoint(nested, files.path("out.safetensors")), "where a tensor is expected");
}

TEST_CASE("an export holds every name of the model") {
  const Checkpoints files;
  export_checkpoint(files.save(1, tied_model(2, 5)), files.path("out.safetensors"));
  const Value exported = read_safetensors(files.path("out.safetensors"));
  for (const auto& [name, tensor] : tied_model(2, 5)) {
    CHECK(exported.at(name) == tensor);
  }
}

}  // namespace
}  // namespace rtrain
