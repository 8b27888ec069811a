#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fstream>
#include <sstream>

#include "base/json.h"
#include "kernels/ctc_align.h"
#include "kernels/transducer.h"
#include "ops/both_paths.h"
#include "ops/ctc_align.h"
#include "ops/cuda_path.h"
#include "ops/joint.h"
#include "ops/paths.h"
#include "ops/transfer.h"
#include "support/cuda_device.h"

// Transducers and CTC alignments. scripts/peer/make_speech_cases.py has recorded torchaudio's results.
namespace rtrain::test {
namespace {

Value::List recorded_cases(const char* name) {
  std::ostringstream text;
  text << std::ifstream(fixture("fixtures/speech_cases.json")).rdbuf();
  return parse_json(text.str()).at(name).as_list();
}

at::Tensor recorded_floats(const Value& list) {
  if (!list.as_list().empty() && list.as_list()[0].is_list()) {
    Tensors rows;
    std::ranges::transform(list.as_list(), std::back_inserter(rows), recorded_floats);
    return at::stack(rows);
  }
  std::vector<float> numbers;
  std::ranges::transform(list.as_list(), std::back_inserter(numbers),
                         [](const Value& x) { return float(x.as_number()); });
  return to_tensor(Array::of(std::move(numbers)));
}

struct TransducerCase {
  Lengths frames, labels;
  int64_t classes = 6, blank = 0;
  bool is_monotonic = false;
  std::optional<int64_t> prune_range{};
  std::vector<int64_t> targets{};

  TransducerCase with_some_targets() const {
    TransducerCase result = *this;
    for (int64_t i = 0; i < Layout::make(labels, at::kCPU)->rows(); ++i) {
      result.targets.push_back((blank + 1 + i * i % (classes - 1)) % classes);
    }
    return result;
  }

  Tensors random_inputs(int64_t features = 4) const {
    seed_torch(1);
    const int64_t positions = std::ssize(targets) + std::ssize(labels);
    return {normal({Layout::make(frames, at::kCPU)->rows(), features}), normal({positions, features}),
            normal({features, classes}, 2.0 / double(features)), normal({classes})};
  }

  ops::Bands bands(at::Device device) const {
    const ops::Bands whole =
        ops::Bands::whole(Layout::make(frames, device), Layout::make(labels, device), is_monotonic);
    // Arbitrary occupancies, so that the bands have much to be mended.
    return prune_range ? whole.pruned(ops::trial_input({whole.pairs->rows(), 2}, at::TensorOptions(device), 3).abs(),
                                      *prune_range)
                       : whole;
  }

  // The log likelihoods, with 0 for those of -inf.
  at::Tensor operator()(const Tensors& x) const {
    const ops::Bands own = bands(x[0].device());
    const ops::JointInputs sides{x[0], x[1], to_device(targets, x[0].device()), blank};
    const at::Tensor all =
        ops::sum_over_paths(ops::joint_scores(sides, ops::Activation::tanh, x[2], x[3], own), own).log_likelihoods;
    return all.masked_fill(all.isneginf(), 0);
  }
};

// Walks every path within the bands, on the whole joint.
at::Tensor sum_path_by_path(const TransducerCase& given, const Tensors& x) {
  const ops::Bands bands = given.bands(at::kCPU);
  const Array starts = to_array(bands.starts);
  Tensors totals;
  for (int64_t i = 0; i < std::ssize(given.frames); ++i) {
    const int64_t frames = given.frames[i], labels = given.labels[i];
    const int64_t first_frame = bands.frames->offsets()[i], first_label = bands.targets->offsets()[i];
    const at::Tensor hidden =
        x[0].narrow(0, first_frame, frames).unsqueeze(1) + x[1].narrow(0, first_label + i, labels + 1);
    const at::Tensor log_probs = (hidden.tanh().matmul(x[2]) + x[3]).log_softmax(2);
    Tensors paths;
    const std::function<void(int64_t, int64_t, const at::Tensor&)> walk = [&](int64_t t, int64_t u,
                                                                              const at::Tensor& score) {
      if (t == frames) {
        if (u == labels) {
          paths.push_back(score);
        }
        return;
      }
      if (const int64_t place = u - starts.values<int64_t>()[first_frame + t];
          place < 0 || place >= bands.pairs->lengths()[i] / frames) {
        return;
      }
      walk(t + 1, u, score + log_probs[t][u][given.blank]);
      if (u < labels) {
        walk(t + (given.is_monotonic ? 1 : 0), u + 1, score + log_probs[t][u][given.targets[first_label + u]]);
      }
    };
    walk(0, 0, x[0].new_zeros({}));
    // Pruning must leave a path wherever there was one.
    CHECK(paths.empty() == (frames < (given.is_monotonic ? labels : std::min<int64_t>(labels, 1))));
    totals.push_back(paths.empty() ? x[0].new_zeros({}) : at::stack(paths).logsumexp(0));
  }
  return at::stack(totals);
}

TEST_CASE("the transducer loss and its gradients are torchaudio's") {
  for (const Value& recorded : recorded_cases("transducer")) {
    const TransducerCase given{.frames = recorded.at("frames").as_ints(),
                               .labels = recorded.at("labels").as_ints(),
                               .blank = recorded.at("blank").as_int(),
                               .targets = recorded.at("targets").as_ints()};
    Tensors inputs = given.random_inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = recorded_floats(recorded.at("inputs").as_list()[i]).view_as(inputs[i]).clone().requires_grad_();
    }
    const at::Tensor losses = -given(inputs);
    losses.sum().backward();
    CHECK(relative_error(losses, recorded_floats(recorded.at("losses"))) < 1e-6);
    for (size_t i = 0; i < inputs.size(); ++i) {
      CHECK(relative_error(inputs[i].grad().flatten(), recorded_floats(recorded.at("gradients").as_list()[i])) < 2e-5);
    }
  }
}

TEST_CASE("each topology, whole and pruned, sums over its paths") {
  const bool is_monotonic = GENERATE(false, true);
  const auto range = GENERATE(std::optional<int64_t>(), std::optional<int64_t>(2), std::optional<int64_t>(3));
  CAPTURE(is_monotonic, range.value_or(0));
  const auto given =
      TransducerCase{{5, 0, 1, 3, 2, 0, 4}, {3, 0, 0, 3, 5, 1, 1}, 6, 2, is_monotonic, range}.with_some_targets();
  const Tensors found = result_and_gradients(given, given.random_inputs());
  const Tensors expected = result_and_gradients(std::bind_front(sum_path_by_path, given), given.random_inputs());
  for (size_t i = 0; i < found.size(); ++i) {
    CHECK(relative_error(found[i], expected[i]) < 1e-5);
  }
}

TEST_CASE("the transducer's kernels equal the plain path") {
  const bool is_monotonic = GENERATE(false, true);
  const auto range = GENERATE(std::optional<int64_t>(), std::optional<int64_t>(4));
  // With so many classes the pairs take several chunks.
  const auto given = TransducerCase{{40, 0, 1, 9}, {13, 0, 2, 0}, 8195, 8194, is_monotonic, range}.with_some_targets();
  check_against_plain(given, given.random_inputs(9), 3);

  // They round differently, which shows that the kernels ran.
  const at::Tensor fast = result_and_gradients(given, given.random_inputs(9))[3];
  const ops::PlainPaths plain;
  CHECK(!fast.equal(result_and_gradients(given, given.random_inputs(9))[3]));
}

TEST_CASE("the transducer's CUDA kernels equal the plain path", "[cuda]") {
  const bool is_monotonic = GENERATE(false, true);
  const auto range = GENERATE(std::optional<int64_t>(), std::optional<int64_t>(4));
  const auto given = TransducerCase{{9, 0, 1, 2}, {4, 0, 0, 35}, 43, 7, is_monotonic, range}.with_some_targets();
  check_cuda_kernels(
      given, given.random_inputs(8), 3,
      {kernels::PairScoresTask::kName, kernels::PairGradientTask::kName, kernels::TransducerLatticeTask::kName});
}

TEST_CASE("the additive joint gives the scores of its logits, and the bands follow its best path") {
  const auto given = TransducerCase{{12, 0, 3}, {6, 0, 1}}.with_some_targets();
  const ops::Bands bands = given.bands(at::kCPU);
  const Tensors inputs = given.random_inputs(given.classes);
  const auto sides = [&](const Tensors& x) {
    return ops::JointInputs{x[0], x[1], to_device(given.targets, at::kCPU), given.blank};
  };
  const at::Tensor identity = inputs[3].new_ones({given.classes}).diag();
  const Tensors found =
      result_and_gradients([&](const Tensors& x) { return ops::additive_scores(sides(x), bands); }, inputs);
  const Tensors expected = result_and_gradients(
      [&](const Tensors& x) { return ops::joint_scores(sides(x), ops::Activation::identity, identity, {}, bands); },
      inputs);
  for (size_t i = 0; i < found.size(); ++i) {
    CHECK(relative_error(found[i], expected[i]) < 1e-5);
  }

  // One path has nearly all the probability: it gives a label at every second frame.
  const at::Tensor frame = bands.frame_rows(), position = bands.positions();
  const at::Tensor gives_label = 2 * position < frame;
  const at::Tensor scores = at::stack({gives_label, gives_label.logical_not()}, 1).to(at::kFloat) * -20;
  const ops::PathSum all = ops::sum_over_paths(scores, bands);
  const ops::Bands narrow = bands.pruned(all.occupancies, 2);
  const at::Tensor kept =
      scores.index_select(0, narrow.frame_rows().slice(0, 0, 24) * 7 + narrow.positions().slice(0, 0, 24));
  ops::Bands first = ops::Bands::whole(Layout::make({12}, at::kCPU), Layout::make({6}, at::kCPU), false);
  first.pairs = Layout::make({24}, at::kCPU);
  first.starts = narrow.starts.slice(0, 0, 12);
  CHECK(all.log_likelihoods[0].item<double>() > -0.01);
  CHECK(ops::sum_over_paths(kept, first).log_likelihoods.item<double>() > -0.01);
}

TEST_CASE("a transducer's target may not hold the blank") {
  const TransducerCase given{.frames = {2}, .labels = {1}, .targets = {0}};
  CHECK_THROWS_WITH(given(given.random_inputs()), Catch::Matchers::ContainsSubstring("that is the blank"));
}

ops::CtcAlignment align_on(at::Device device, const at::Tensor& logits, const Lengths& frames,
                           const std::vector<int64_t>& labels, const Lengths& lengths, int64_t blank,
                           bool stops_early) {
  return ops::ctc_align({logits.to(device), Layout::make(frames, device)},
                        {to_device(labels, device), Layout::make(lengths, device)}, blank, stops_early);
}

TEST_CASE("alignments are torchaudio's, on both paths") {
  const bool is_plain = GENERATE(false, true);
  const auto plain = is_plain ? std::make_unique<ops::PlainPaths>() : nullptr;
  for (const Value& recorded : recorded_cases("alignments")) {
    const at::Tensor logits = recorded_floats(recorded.at("logits"));
    const std::vector<int64_t> target = recorded.at("target").as_ints();
    const ops::CtcAlignment found = align_on(at::kCPU, logits, {logits.size(0)}, target, {std::ssize(target)},
                                             recorded.at("blank").as_int(), false);
    CHECK(to_array(found.paths.values) == Array::of(recorded.at("path").as_ints()));
    CHECK(relative_error(found.frame_scores, recorded_floats(recorded.at("scores"))) < 1e-6);
    CHECK(relative_error(found.path_scores, found.frame_scores.sum(0, true)) < 1e-6);
  }
}

void check_alignment_kernel(at::Device device) {
  const bool stops_early = GENERATE(false, true);
  // The first has more states than a block has threads. The last two do not fit.
  const Lengths frames{330, 0, 4, 3, 0}, lengths{260, 0, 0, 3, 1};
  std::vector<int64_t> labels(264, 1);
  for (int64_t i = 0; i < 260; ++i) {
    labels[i] = 1 + (i + i / 7 * 4) % 5;
  }
  seed_torch(2);
  const at::Tensor logits = normal({337, 6}, 3);
  const ops::CtcAlignment found = align_on(device, logits, frames, labels, lengths, 0, stops_early);
  const ops::PlainPaths plain;
  const ops::CtcAlignment expected = align_on(at::kCPU, logits, frames, labels, lengths, 0, stops_early);
  CHECK(found.paths.values.cpu().equal(expected.paths.values));
  CHECK(found.path_scores.cpu().allclose(expected.path_scores, 1e-5));
  CHECK(expected.path_scores.isfinite().sum().item<int64_t>() == (stops_early ? 5 : 3));
}

TEST_CASE("the alignment's kernel equals the plain path") { check_alignment_kernel(at::kCPU); }

TEST_CASE("the alignment's CUDA kernel equals the plain path", "[cuda]") {
  const at::Device device = cuda_device();
  align_on(device, normal({1, 2}), {1}, {1}, {1}, 0, false);
  const LaunchedTasks launched;
  check_alignment_kernel(device);
  CHECK(launched.count(kernels::CtcAlignTask::kName) == 1);
}

}  // namespace
}  // namespace rtrain::test
