#include "distributed/ranks.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <torch/csrc/autograd/autograd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <future>
#include <map>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "distributed/gradient_reducer.h"
#include "support/scratch_folder.h"

namespace rtrain {
namespace {

using Catch::Matchers::ContainsSubstring;
using Environment = std::map<std::string, std::string>;
using Tensors = std::vector<at::Tensor>;

RankPlace place_in(const Environment& environment) {
  struct Unset {
    const Environment& set;
    ~Unset() {
      for (const auto& [name, value] : set) {
        unsetenv(name.c_str());
      }
    }
  } const unset{environment};
  for (const auto& [name, value] : environment) {
    setenv(name.c_str(), value.c_str(), 1);
  }
  return RankPlace::from_environment();
}

Environment slurm_step() {
  return {{"SLURM_JOB_ID", "4711"},       {"SLURM_STEP_ID", "0"},
          {"SLURM_STEP_NUM_TASKS", "11"}, {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3"},
          {"SLURM_PROCID", "9"},          {"SLURM_NODEID", "2"},
          {"SLURM_LOCALID", "1"},         {"SLURM_STEP_NODELIST", "rack[2-3]-gpu[07,09],spare"}};
}

// Each rank is a thread here, with real sockets between them.
std::vector<Tensors> on_ranks(int64_t size, const std::function<Tensors(const Ranks&)>& body) {
  const test::ScratchFolder folder;
  std::vector<std::future<Tensors>> threads(size);
  for (int64_t rank = 0; rank < size; ++rank) {
    const RankPlace place{
        .rank = rank, .size = size, .local_rank = rank, .local_size = size, .store_file = folder.path() / "store"};
    threads[rank] = std::async(std::launch::async, [&body, place] { return body(Ranks(place, at::kCPU)); });
  }
  std::vector<Tensors> results(size);
  for (int64_t rank = 0; rank < size; ++rank) {
    results[rank] = threads[rank].get();
  }
  return results;
}

Tensors make_parameters() {
  Tensors parameters;
  for (const std::vector<int64_t>& shape : {std::vector<int64_t>{5}, {3, 7}, {}, {0}, {17}}) {
    parameters.push_back(at::full(shape, 1.0F).requires_grad_());
  }
  return parameters;
}

// Gives each of the `used` parameters the gradient `slope`.
Tensors gradients_of(const Tensors& parameters, const std::vector<size_t>& used, double slope) {
  at::Tensor loss = at::full({}, 0.0F);
  for (const size_t i : used) {
    loss = loss.add(parameters[i].sum().mul(slope));
  }
  return torch::autograd::grad({loss}, parameters, {}, std::nullopt, false, /*allow_unused=*/true);
}

void check_filled_with(const Tensors& sums, const std::vector<std::optional<float>>& expected) {
  const Tensors parameters = make_parameters();
  for (size_t i = 0; i < parameters.size(); ++i) {
    CAPTURE(i);
    REQUIRE(sums[i].defined() == expected[i].has_value());
    CHECK((!expected[i] || sums[i].equal(at::full(parameters[i].sizes(), *expected[i]))));
  }
}

TEST_CASE("a Slurm step gives rank, tasks on this host, first host and a port of its own") {
  Environment environment = slurm_step();
  const RankPlace place = place_in(environment);
  CHECK(std::vector{place.rank, place.size, place.local_rank, place.local_size} == std::vector<int64_t>{9, 11, 1, 3});
  CHECK(place.host == "rack2-gpu07");

  environment["SLURM_STEP_ID"] = "1";
  CHECK(place_in(environment).port != place.port);
  environment["SLURM_NODEID"] = "1";
  CHECK(place_in(environment).local_size == 4);
}

TEST_CASE("a Slurm batch script with many tasks is one process") {
  CHECK(place_in({{"SLURM_JOB_ID", "4711"}, {"SLURM_NTASKS", "8"}, {"SLURM_PROCID", "0"}}).size == 1);
}

TEST_CASE("torchrun's variables win over those of the Slurm step around it") {
  Environment environment = slurm_step();
  environment.insert({{"WORLD_SIZE", "4"}, {"RANK", "3"}, {"MASTER_ADDR", "head"}, {"MASTER_PORT", "1234"}});
  const RankPlace place = place_in(environment);
  CHECK(place.rank == 3);
  CHECK(place.size == 4);
  CHECK(place.host == "head");
  CHECK(place.port == 1234);
}

TEST_CASE("a wrong or missing variable is named") {
  CHECK_THROWS_WITH(place_in({{"WORLD_SIZE", "2"}, {"RANK", "2"}}), ContainsSubstring("RANK is '2'"));
  CHECK_THROWS_WITH(place_in({{"WORLD_SIZE", "2x"}}), ContainsSubstring("WORLD_SIZE is '2x'"));
  CHECK_THROWS_WITH(place_in({{"WORLD_SIZE", "2"}, {"RANK", "1"}}), ContainsSubstring("MASTER_ADDR is not set"));
}

TEST_CASE("a sum of host numbers may overtake a sum of tensors") {
  const auto results = on_ranks(2, [](const Ranks& ranks) {
    const at::Tensor tensor = at::arange(3, at::kFloat);
    const double before = ranks.is_first() ? ranks.all_reduce({1})[0] : 0;
    const auto wait = ranks.start_all_reduce(tensor);
    const double after = ranks.is_first() ? 0 : ranks.all_reduce({10})[0];
    wait();
    return Tensors{tensor.add(before + after)};
  });
  for (const Tensors& result : results) {
    CHECK(result[0].equal(at::arange(11, 17, 2, at::kFloat)));
  }
}

TEST_CASE("gradients are summed over ranks that reach different parameters, or have no batch") {
  const int64_t bucket_bytes = GENERATE(1, 100, 1 << 20);
  const auto results = on_ranks(3, [&](const Ranks& ranks) {
    const Tensors parameters = make_parameters();
    GradientReducer reducer(ranks, parameters, bucket_bytes);
    reducer.finish(gradients_of(parameters, {0, 1, 2, 3, 4}, 1000));  // Must leave nothing behind.

    Tensors gradients(parameters.size());
    if (ranks.rank() == 0) {
      const Tensors waiting = gradients_of(parameters, {4}, 100);
      reducer.overlap(waiting, [&] { gradients = gradients_of(parameters, {1, 2, 3, 4}, 1); });
      gradients[4] = gradients[4].add(waiting[4]);
    } else if (ranks.rank() == 1) {
      reducer.overlap(Tensors(parameters.size()), [&] { gradients = gradients_of(parameters, {4, 1}, 10); });
    }
    return reducer.finish(gradients);
  });
  for (const Tensors& sums : results) {
    check_filled_with(sums, {std::nullopt, 11, 1, 1, 111});
  }
}

TEST_CASE("buckets leave during the backward pass, and stay valid if it then fails") {
  const auto results = on_ranks(2, [](const Ranks& ranks) {
    const Tensors parameters = make_parameters();
    GradientReducer reducer(ranks, parameters, 1);
    try {
      reducer.overlap(Tensors(parameters.size()), [&] {
        gradients_of(parameters, {0, 3, 4}, 1);
        throw std::bad_alloc();
      });
    } catch (const std::bad_alloc&) {
      // A second try would find the same gradients; other ones show here which were sent when.
      return reducer.finish(gradients_of(parameters, {0, 1, 2, 3, 4}, 5));
    }
    return Tensors(parameters.size());
  });
  check_filled_with(results[1], {10, 10, 10, 2, 2});
}

}  // namespace
}  // namespace rtrain
