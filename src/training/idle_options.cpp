#include "training/idle_options.h"

#include <algorithm>

#include "base/notice.h"

namespace rtrain {
namespace {

void warn_if_given(const Options& options, std::string_view key, std::string_view reason) {
  if (options.find(key)) {
    warn_once("no_effect", "{}: has no effect {}", options.where(key), reason);
  }
}

void warn_of_idle_rates(const Options& root, const TrainingSettings& settings) {
  const LearningRateControl& control = settings.learning_rate;
  for (const std::string_view key : control.unused_keys()) {
    warn_if_given(root, key, fmt::format("with `learning_rate_control: {}`", control.name()));
  }
  const auto warn_of_control = [&](std::string_view reason) {
    if (control.name() != "constant") {
      warn_if_given(root, "learning_rate_control", reason);
    }
  };
  if (settings.schedule.ignores_epoch_rate(settings.num_epochs)) {
    constexpr std::string_view kReason = "as dynamic_learning_rate does not depend on `learning_rate`";
    warn_if_given(root, "learning_rate", kReason);
    warn_if_given(root, "learning_rates", kReason);
    warn_of_control(kReason);
    return;
  }
  if (!control.uses_initial_rate()) {
    warn_if_given(root, "learning_rate", "as learning_rates gives the first rates, and later ones follow from those");
  }
  if (control.listed_epochs() >= settings.num_epochs) {
    warn_of_control("as learning_rates gives the rate of every epoch");
  }
  if (control.name() == "newbob_multi_epoch" && !control.grows()) {
    warn_if_given(root, "newbob_relative_error_grow_threshold", "unless learning_rate_growth is other than 1");
  }
}

void warn_of_idle_optimizer_options(const Options& root, const OptimizerSettings& settings) {
  const Options options = root.child("optimizer");
  const Value in_effect = settings.rule->options();
  const auto is_on = [&](const char* key) {
    const Value* value = in_effect.find(key);
    return value != nullptr && (value->is_bool() ? value->as_bool() : value->as_number() != 0);
  };
  if (is_on("dampening") && !is_on("momentum")) {
    warn_if_given(options, "dampening", "without a momentum");
  }
  const bool decays =
      settings.weight_decay.value_or(0) != 0 ||
      std::ranges::any_of(settings.groups, [](const auto& group) { return group.weight_decay.value_or(0) != 0; });
  if (is_on("decoupled_weight_decay") && !decays && settings.rule->default_weight_decay() == 0) {
    warn_if_given(options, "decoupled_weight_decay", "without a weight_decay");
  }
}

void warn_of_unsaved_epochs(const Options& root, const TrainingSettings& settings) {
  const std::optional<Cleanup>& cleanup = settings.saves.cleanup;
  for (const int64_t epoch : cleanup && cleanup->keep ? *cleanup->keep : std::vector<int64_t>{}) {
    if (epoch % settings.saves.every_epochs != 0 && epoch != settings.num_epochs) {
      warn_once("no_effect", "{}: cannot keep epoch {}, which a save_interval of {} does not save",
                root.child("cleanup_old_models").where("keep"), epoch, settings.saves.every_epochs);
    }
  }
}

}  // namespace

void warn_of_idle_options(const Options& root, const TrainingSettings& settings) {
  warn_of_idle_rates(root, settings);
  warn_of_idle_optimizer_options(root, *settings.learner.optimizer);
  warn_of_unsaved_epochs(root, settings);
}

}  // namespace rtrain
