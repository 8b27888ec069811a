#include "nn/layers/conv_subsample.h"

#include <fmt/format.h>

#include "nn/class_groups.h"
#include "nn/layers/convolution.h"
#include "nn/layers/functions.h"
#include "ops/conv.h"
#include "ops/pool.h"

namespace rtrain {
namespace {

struct SizePair {
  int64_t time = 1;
  int64_t feature = 1;
};

struct StageSettings {
  int64_t in_channels, out_channels;
  ops::Window time, feature, time_pool, feature_pool;
  ops::Activation activation;
};

// One number stands for both axes.
SizePair read_pair(const Setting& setting) {
  const std::vector<Setting> sizes = setting.one_or_many();
  if (setting.is_list() && sizes.size() != 2) {
    throw setting.error("has {} entries; write [time, feature]", sizes.size());
  }
  return {sizes.front().at_least(1), sizes.back().at_least(1)};
}

// Stages without an entry get [1, 1]; the list needs at least `least` of them.
std::vector<SizePair> read_pairs(const std::optional<Setting>& list, size_t least, size_t stages) {
  std::vector<SizePair> pairs(stages);
  if (!list) {
    return pairs;
  }
  const std::vector<Setting> items = list->items();
  if (items.size() < least || items.size() > stages) {
    throw list->error("has {} entries, but out_dims has {}; write one [time, feature] for each stage", items.size(),
                      stages);
  }
  for (size_t i = 0; i < items.size(); ++i) {
    pairs[i] = read_pair(items[i]);
  }
  return pairs;
}

std::vector<StageSettings> read_stages(const Options& options, const Behavior& behavior) {
  const std::vector<Setting> out_dims = options.at("out_dims").items();
  if (out_dims.empty()) {
    throw options.error("out_dims", "is empty; list the number of channels of each stage, such as [32, 64, 64]");
  }
  const size_t count = out_dims.size();
  const std::vector<SizePair> filters = read_pairs(options.at("filter_sizes"), count, count);
  const std::vector<SizePair> strides = read_pairs(options.find("strides"), count, count);
  const std::vector<SizePair> pools = read_pairs(options.find("pool_sizes"), 0, count);
  const ops::Padding padding = read_padding(options, behavior, "same");
  const ops::Padding same = same_padding(behavior);
  // Only time has a past and a future.
  const bool is_causal = padding == ops::Padding::causal;
  const Function activation = Function::read(options, "activation", Function("relu"));

  std::vector<StageSettings> stages;
  stages.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    stages.push_back({.in_channels = i == 0 ? 1 : stages.back().out_channels,
                      .out_channels = out_dims[i].at_least(1),
                      .time = {filters[i].time, strides[i].time, 1, padding},
                      .feature = {filters[i].feature, strides[i].feature, 1, is_causal ? same : padding},
                      .time_pool = {pools[i].time, pools[i].time, 1, is_causal ? padding : same},
                      .feature_pool = {pools[i].feature, pools[i].feature, 1, same},
                      .activation = activation.activation()});
  }
  return stages;
}

class ConvSubsampleNode final : public Node {
 public:
  ConvSubsampleNode(const Options& options, NodeBuilder& build) {
    const Spec input = build.dense_sequence_input("from");
    subsample_ = add_child("", std::make_unique<ConvSubsample>(options, input.dim(), build.behavior()));
    build.output(input.with_dim(subsample_->out_dim()));
  }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    return {subsample_->forward(inputs[0], context)};
  }

 private:
  const ConvSubsample* subsample_;
};

}  // namespace

class ConvSubsample::Stage final : public Module {
 public:
  explicit Stage(const StageSettings& settings)
      : Module("conv"),
        settings_(settings),
        filter_(add_parameter("filter",
                              {settings.out_channels, settings.in_channels, settings.time.size, settings.feature.size},
                              init::glorot())),
        bias_(add_parameter("bias", {settings.out_channels}, init::zeros())) {}

  // Frames are [features, channels].
  Sequences forward(const Sequences& x, Context& context) const {
    return context.within(*this, [&] {
      const Sequences y = ops::convolve_image(x, {context.weight(*filter_), bias_->value, settings_.time,
                                                  settings_.feature, settings_.activation, settings_.feature_pool});
      return settings_.time_pool.size > 1 ? ops::max_pool(y, settings_.time_pool) : y;
    });
  }

 private:
  StageSettings settings_;
  const Parameter* filter_;
  const Parameter* bias_;
};

ConvSubsample::ConvSubsample(const Options& options, int64_t in_dim, const Behavior& behavior) : Module(kClassName) {
  const std::vector<StageSettings> stages = read_stages(options, behavior);
  int64_t features = in_dim;
  for (const StageSettings& stage : stages) {
    if (stage.feature.outputs(features) == 0) {
      throw options.error("filter_sizes", "stage {} has {} features, too few for a filter of {}; use `padding: same`",
                          stages_.size(), features, stage.feature.size);
    }
    features = stage.feature_pool.outputs(stage.feature.outputs(features));
    stages_.push_back(add_child(fmt::format("conv_layers.{}", stages_.size()), std::make_unique<Stage>(stage)));
  }
  out_dim_ = features * stages.back().out_channels;
}

Sequences ConvSubsample::forward(const Sequences& x, Context& context) const {
  return context.within(*this, [&] {
    Sequences image = x.with_values(x.values.to(context.compute_type).unsqueeze(2));
    for (const Stage* stage : stages_) {
      image = stage->forward(image, context);
    }
    return image.with_values(image.values.flatten(1));
  });
}

void register_conv_subsample_class(Registry& registry) {
  registry.add<NodeClass>(ConvSubsample::kClassName, maker_of<ConvSubsampleNode>());
}

}  // namespace rtrain
