#include <algorithm>
#include <bit>
#include <set>
#include <span>

#include "nn/class_groups.h"
#include "ops/log_mel.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

// Far above real use; it keeps a slip such as milliseconds for seconds from taking all memory.
constexpr int64_t kMostWindowSamples = 1 << 17;

int64_t read_samples(const Options& options, std::string_view key, double fallback, double rate, int64_t least) {
  const double seconds = options.get(key, fallback);
  const double samples = seconds * rate;
  if (!(samples >= static_cast<double>(least) && samples <= kMostWindowSamples)) {
    throw options.error(key, "{} seconds are {} samples at {} Hz; it must come to between {} and {}", seconds, samples,
                        rate, least, kMostWindowSamples);
  }
  return static_cast<int64_t>(samples);
}

int64_t read_rate(const Options& options) { return options.at_least("sampling_rate", 1, 16000); }

ops::LogMel::Settings read_log_mel(const Options& options) {
  const auto rate = static_cast<double>(read_rate(options));
  const int64_t window = read_samples(options, "window_len", 0.025, rate, 2);
  const int64_t fft_size = options.get("n_fft", static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(window))));
  if (fft_size < window || fft_size > kMostWindowSamples) {
    throw options.error("n_fft", "is {}, but must be between the window's {} samples and {}", fft_size, window,
                        kMostWindowSamples);
  }
  const double log_base = options.get("log_base", 10.0);
  if (!(log_base > 1)) {
    throw options.error("log_base", "is {}, but must be above 1", log_base);
  }
  return {.bands = options.at_least("out_dim", 1),
          .sampling_rate = rate,
          .window_length = window,
          .step = read_samples(options, "step_len", 0.01, rate, 1),
          .fft_size = fft_size,
          .log_base = log_base,
          .slaney = options.choice("mel_scale", {"htk", "slaney"}, "htk") == "slaney",
          .centered = options.get("centered", false)};
}

class LogMelNode final : public Node {
 public:
  LogMelNode(const Options& options, NodeBuilder& build) : log_mel_(read_log_mel(options)) {
    const Spec input = build.input("from");
    if (input.kind != Spec::Kind::real || !input.has_time || element_count(input.frame_shape) != 1) {
      throw options.error("from", "is {}, but log_mel takes the samples of one channel, float [T] or [T, 1]",
                          input.describe());
    }
    build.expect_sample_rate(options, read_rate(options));
    build.output(input.with_dim(options.get<int64_t>("out_dim")));
  }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    const Sequences features = log_mel_(inputs[0].with_values(inputs[0].values.flatten()));
    return {features.with_values(features.values.to(context.compute_type))};
  }

 private:
  ops::LogMel log_mel_;
};

struct MaskLimits {
  int64_t least_count, most_count, most_width;
};

void draw_masks(std::span<bool> axis, const MaskLimits& limits, Rng& rng) {
  if (limits.most_width == 0) {
    return;
  }
  const int64_t size = std::ssize(axis);
  const int64_t count = std::min(rng.between(limits.least_count, limits.most_count), size);
  std::set<int64_t> starts;
  while (std::ssize(starts) < count) {
    starts.insert(rng.between(0, size - 1));
  }
  for (const int64_t start : starts) {
    std::fill_n(axis.begin() + start, std::min(rng.between(1, limits.most_width), size - start), true);
  }
}

Array nothing_masked(Shape shape) {
  Array mask(DType::boolean, std::move(shape));
  std::ranges::fill(mask.values<bool>(), false);
  return mask;
}

// Zeroes random stretches of time and bands of features in training (Park et al., 2019).
class SpecAugment final : public Node {
 public:
  SpecAugment(const Options& options, NodeBuilder& build)
      : most_frames_(options.at_least("max_consecutive_spatial_dims", 0, 20)),
        frames_per_mask_(options.at_least("num_spatial_mask_factor", 1, 100)),
        steps_(options.maybe<std::vector<int64_t>>("steps").value_or(std::vector<int64_t>{0, 1000, 2000})),
        step_dependent_(options.get("global_train_step_dependent", true)) {
    if (steps_.size() != 3) {
      throw options.error("steps", "has {} entries; write three global steps, such as [0, 1000, 2000]", steps_.size());
    }
    if (!step_dependent_ && options.find("steps")) {
      throw options.error("steps", "has no effect with global_train_step_dependent: false; remove it");
    }
    const Spec input = build.dense_sequence_input("from");
    most_features_ = options.at_least("max_consecutive_feature_dims", 0, input.dim() / 5);
    build.output(input.with_dim(input.dim()));
  }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    const Sequences& x = inputs[0];
    return {context.training ? x.with_values(x.values.masked_fill(draw(*x.layout, x.values.size(1), context), 0)) : x};
  }

 private:
  // [rows, features]. The draws are made on the host, which knows the lengths.
  at::Tensor draw(const Layout& layout, int64_t features, Context& context) const {
    const auto reached = [&](size_t stage) -> int64_t {
      return !step_dependent_ || context.global_step >= steps_[stage] ? 1 : 0;
    };
    const int64_t a = reached(0);
    const int64_t b = reached(1);
    const int64_t c = reached(2);
    const Array time_mask = nothing_masked({layout.rows(), 1});
    const Array feature_mask = nothing_masked({layout.size(), features});
    for (int64_t i = 0; i < layout.size(); ++i) {
      const int64_t length = layout.lengths()[i];
      const int64_t most = std::max<int64_t>(length / frames_per_mask_, 2) * (a + b + 2 * c);
      draw_masks(time_mask.values<bool>().subspan(layout.offsets()[i], length),
                 {std::min(b + c, length), std::min(most, length), most_frames_}, context.rng);
      draw_masks(feature_mask.values<bool>().subspan(i * features, features),
                 {b + c, 2 * a + b + 2 * c, most_features_}, context.rng);
    }
    const at::Tensor bands = to_tensor(feature_mask, layout.device()).index_select(0, layout.sequence_of_row());
    return bands.logical_or(to_tensor(time_mask, layout.device()));
  }

  int64_t most_frames_;
  int64_t most_features_;
  int64_t frames_per_mask_;
  std::vector<int64_t> steps_;
  bool step_dependent_;
};

}  // namespace

void register_audio_classes(Registry& registry) {
  registry.add<NodeClass>("log_mel", maker_of<LogMelNode>());
  registry.add<NodeClass>("specaugment", maker_of<SpecAugment>());
}

}  // namespace rtrain
