#include "diagnostics/replay.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/isfinite.h>
#include <fmt/ranges.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/json.h"
#include "base/log.h"
#include "checkpoint/weights.h"
#include "config/config.h"
#include "diagnostics/crash_case.h"
#include "diagnostics/module_timeline.h"
#include "ops/transfer.h"
#include "runtime/classes.h"
#include "runtime/setup.h"

namespace rtrain {
namespace {

// No healthy network has weights of this size.
constexpr double kDivergedWeight = 1e5;

bool is_finite(const at::Tensor& tensor) {
  return !tensor.defined() || !tensor.is_floating_point() || at::isfinite(tensor.detach()).all().item<bool>();
}

// Finds the first module whose result, or whose gradient, holds inf or nan.
class NonFiniteFinder final : public ModuleTimeline {
 public:
  void leave(const std::string& path, const at::Tensor& result) override {
    ModuleTimeline::leave(path, result);
    if (!first && !is_finite(result)) {
      first = path;
    }
  }

  // Forgets the forward pass's finding, which did not reach the loss.
  void watch_backward(const at::Tensor& objective) {
    first.reset();
    std::set<torch::autograd::Node*> seen;
    for (std::vector pending{objective.grad_fn().get()}; !pending.empty();) {
      torch::autograd::Node* node = pending.back();
      pending.pop_back();
      if (node != nullptr && !node->next_edges().empty() && seen.insert(node).second) {
        node->add_post_hook(std::make_unique<Hook>(*this, maker_of(node->sequence_nr())));
        for (const torch::autograd::Edge& edge : node->next_edges()) {
          pending.push_back(edge.function.get());
        }
      }
    }
  }

  std::optional<std::string> first;

 private:
  struct Hook final : torch::autograd::FunctionPostHook {
    Hook(NonFiniteFinder& owner, std::string maker) : finder(owner), path(std::move(maker)) {}

    torch::autograd::variable_list operator()(const torch::autograd::variable_list& results,
                                              const torch::autograd::variable_list&) override {
      if (!finder.first && !std::ranges::all_of(results, is_finite)) {
        finder.first = path;
      }
      return results;
    }

    NonFiniteFinder& finder;
    std::string path;
  };
};

class Replay {
 public:
  explicit Replay(const Path& folder)
      : crash_(CrashCase::read(folder)),
        config_(open_config(crash_)),
        model_(config_.root(), crash_.specs, open_device(config_, crash_.device)),
        plan_(model_.network().plan(crash_.with_losses, crash_.values)) {
    drop_weights();
    if (const Path file = folder / CrashCase::kWeightsFile; std::filesystem::exists(file)) {
      assign_weights(model_.network().parameters(), Checkpoint::read(file).tensors(), file);
    } else {
      log::warning("the weights could not be saved at the crash; replaying with new ones");
    }
    initialize_missing_weights();
  }

  Value diagnose() {
    const std::optional<Failure> failure = run(crash_.batch);
    if (!failure) {
      return Value::Dict{
          {"reproduced", false},
          {"culprit_seq_tags", Value::List{}},
          {"verdict", fmt::format("the batch does not fail when it runs again on {}", model_.device().get().str())}};
    }
    std::vector<int64_t> culprits(crash_.batch.size());
    std::iota(culprits.begin(), culprits.end(), 0);
    culprits = those_failing_alone(culprits);

    std::string verdict = culprits.empty() ? "no sequence is to blame: none fails alone" : "";
    const double largest = largest_weight();
    const bool too_many = std::ssize(culprits) * 2 > crash_.batch.size();
    if (failure->kind == Failure::Kind::not_finite && (too_many || !(largest < kDivergedWeight))) {
      // Bad data fails with any weights.
      drop_weights();
      initialize_missing_weights();
      const std::vector<int64_t> bad_data = those_failing_alone(culprits);
      if (bad_data.empty() && (culprits.size() > 1 || !(largest < kDivergedWeight))) {
        verdict = fmt::format(
            "no sequence is to blame: the weights have diverged (the largest is {:.3g}); is the learning rate too "
            "high?",
            largest);
        culprits.clear();
      } else if (!bad_data.empty()) {
        culprits = bad_data;
      }
    }
    return Value::Dict{{"reproduced", true},
                       {"error", failure->message},
                       {"node", failure->node},
                       {"culprit_seq_tags", Value::list_of(crash_.batch.select(culprits).tags)},
                       {"verdict", verdict}};
  }

 private:
  static Config open_config(const CrashCase& crash) {
    Config config = with_plugins_loaded(Config::parse(to_json(crash.config), crash.config_file));
    config.set_dims([specs = crash.specs](const std::string& key) -> std::optional<int64_t> {
      return specs.contains(key) ? specs.at(key).classes_or_dim() : std::nullopt;
    });
    return config;
  }

  // A report may be taken to a machine without that GPU.
  static Device open_device(const Config& config, const std::string& name) {
    DeviceSettings settings = DeviceSettings::read(config.root());
    settings.name = name;
    try {
      return Device(settings);
    } catch (const InputError&) {
      settings.name = "auto";
      return Device(settings);
    }
  }

  void drop_weights() {
    model_.network().place(model_.device().get(), model_.device().compute_type(),
                           crash_.from_training_run ? Network::Use::training : Network::Use::inference);
  }

  void initialize_missing_weights() {
    model_.network().initialize_missing(read_random_seed(config_.root()));
    trained_.clear();
    for (const NamedParameter& named : model_.network().parameters()) {
      if (named.parameter->trainable && crash_.pass.training) {
        trained_.push_back(named.parameter->value.requires_grad_());
      }
    }
  }

  double largest_weight() const {
    double largest = 0;
    for (const at::Tensor& weight : trained_) {
      const double value = weight.numel() == 0 ? 0 : weight.detach().abs().max().item<double>();
      largest = std::isnan(largest) || value < largest ? largest : value;
    }
    return largest;
  }

  std::vector<int64_t> those_failing_alone(std::vector<int64_t> indices) const {
    std::erase_if(indices, [&](int64_t index) { return !run(crash_.batch.select({&index, 1})); });
    return indices;
  }

  std::optional<Failure> run(const Batch& batch) const {
    NonFiniteFinder finder;
    Pass pass = crash_.pass;
    pass.observer = &finder;
    std::string problem;
    std::optional<Failure> failure =
        model_.attempt_in_parts(batch, pass, true, [&](const Batch& part, Context& context) {
          const at::AutoGradMode grad_mode(pass.training);
          const Results results = model_.run(plan_, part, context);
          if (pass.training && problem.empty()) {
            problem = find_non_finite(results.losses, finder);
          }
          model_.device().synchronize();
        });
    if (!failure && !problem.empty()) {
      return Failure{Failure::Kind::not_finite, problem, finder.first.value_or("")};
    }
    return failure;
  }

  std::string find_non_finite(const std::vector<LossValue>& losses, NonFiniteFinder& finder) const {
    std::vector<double> counts;
    for (const LossValue& loss : losses) {
      if (!is_finite(loss.sum)) {
        return fmt::format("inf or nan in the loss '{}'", model_.network().losses()[counts.size()].name);
      }
      counts.push_back(double(loss.count));
    }
    const at::Tensor objective = model_.objective(losses, to_tensor(Array::of(std::move(counts))));
    if (!objective.defined()) {
      return {};
    }
    finder.watch_backward(objective);
    for (const at::Tensor& gradient : torch::autograd::grad({objective}, trained_, {}, false, false, true)) {
      if (gradient.defined() && !is_finite(gradient.square().sum())) {
        return "inf or nan in the gradients";
      }
    }
    return {};
  }

  CrashCase crash_;
  Config config_;
  Model model_;
  Plan plan_;
  std::vector<at::Tensor> trained_;
};

}  // namespace

Value replay_crash(const Path& folder) { return Replay(folder).diagnose(); }

}  // namespace rtrain
