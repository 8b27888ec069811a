#include <ATen/TensorOperators.h>
#include <fmt/format.h>

#include "graph/joint.h"
#include "nn/class_groups.h"
#include "nn/layers/functions.h"
#include "nn/layers/linear.h"
#include "nn/nodes/operands.h"
#include "ops/joint.h"

// The node joint and the loss transducer.
namespace rtrain {
namespace {

class JointNode final : public Joint {
 public:
  JointNode(const Options& options, NodeBuilder& build)
      : activation_(Function::read(options, "activation", Function("tanh")).activation()) {
    const std::vector<Setting> sides = options.at("from").one_or_many();
    if (sides.size() != 2) {
      throw options.error("from", "needs two nodes: the encoder's frames, and the history of the labels");
    }
    const Spec acoustic = build.input(sides[0]);
    const Spec history = build.input(sides[1]);
    if (acoustic.kind != Spec::Kind::real || !acoustic.has_time || acoustic.frame_shape.size() != 1 ||
        history.describe() != acoustic.describe()) {
      throw options.error("from", "the two are added, so they need the same features; they are {} and {}",
                          acoustic.describe(), history.describe());
    }
    if (activation_ == ops::Activation::stop_gradient) {
      throw options.error("activation", "would leave both sides untrained; put stop_gradient before the joint");
    }
    const int64_t classes = options.at_least("out_dim", 2);
    output_ = add_child("", std::make_unique<Linear>(acoustic.dim(), classes, options.get("with_bias", true)));
    build.output(acoustic.with_dim(classes));
  }

  const OutputLayer& output_layer() const override { return *output_; }
  ops::Activation activation() const override { return activation_; }

 private:
  ops::Activation activation_;
  const Linear* output_;
};

// Its inputs are the two of the joint, and the target.
class TransducerLoss final : public Loss {
 public:
  TransducerLoss(const Options& options, NodeBuilder& build) : joint_(Joint::borrow(options, build)) {
    const Setting from = options.at("from");
    const Spec acoustic = build.input_of(from, 0);
    build.input_of(from, 1);
    const Spec target = build.label_input("target");
    require_time(options.at("target"), target);
    require_same_nesting(options.at("target"), target, acoustic);
    const int64_t classes = build.peek(from).dim();
    blank_ = options.at_least("blank_index", 0, classes - 1);
    if (blank_ >= classes) {
      throw options.error("blank_index", "is {}, but the joint has labels 0 to {}", blank_, classes - 1);
    }
    build.use_blank(options, blank_);
    if (options.find("prune_range")) {
      prune_range_ = options.at_least("prune_range", 2);
      simple_scale_ = options.between("simple_loss_scale", 1e-6, 1e6, 0.5);
      simple_acoustic_ = add_child("simple_acoustic", std::make_unique<Linear>(acoustic.dim(), classes));
      simple_history_ = add_child("simple_history", std::make_unique<Linear>(acoustic.dim(), classes));
    }
  }

  LossValue forward(const Inputs& inputs, Context& context) const override {
    const Layout& targets = *inputs[2].layout;
    require_history_of(*inputs[1].layout, targets);
    require_same_sequences(*inputs[0].layout, targets);
    const ops::JointInputs sides{inputs[0].values.to(context.compute_type), inputs[1].values.to(context.compute_type),
                                 inputs[2].values, blank_};
    ops::Bands bands = ops::Bands::whole(inputs[0].layout, inputs[2].layout, joint_.is_monotonic());
    at::Tensor sum = sides.acoustic.new_zeros({}, at::kFloat);
    const at::Tensor too_short = sum + note_short_sequences(bands, context);
    if (bands.pairs->rows() == 0) {
      return {sum, targets.rows(), too_short};
    }
    // Scores are those of all paths, so that they compare with any other model's.
    if (prune_range_ && context.training) {
      const ops::JointInputs logits{simple_acoustic_->forward(sides.acoustic, context),
                                    simple_history_->forward(sides.history, context), sides.labels, blank_};
      const ops::PathSum simple = ops::sum_over_paths(ops::additive_scores(logits, bands), bands);
      bands = bands.pruned(simple.occupancies, *prune_range_);
      // It is trained along, but is no part of the number that users see.
      const at::Tensor simple_loss = loss_of(simple, bands);
      sum = (simple_loss - simple_loss.detach()) * simple_scale_;
    }
    const ops::Projection output = joint_.output_layer().projection(context);
    const at::Tensor scores =
        ops::joint_scores(sides, joint_.activation(), output.merged_matrix(context.compute_type), output.bias, bands);
    return {sum + loss_of(ops::sum_over_paths(scores, bands), bands), targets.rows(), too_short};
  }

 private:
  static void require_history_of(const Layout& history, const Layout& targets) {
    require_same_sequences(history, targets);
    for (int64_t i = 0; i < targets.size(); ++i) {
      if (history.lengths()[i] != targets.lengths()[i] + 1) {
        throw Error(
            "the joint's second input has {} frames for a target of {} labels, but needs one more than that; start it "
            "with a pad node, `padding: [1, 0]`",
            history.lengths()[i], targets.lengths()[i]);
      }
    }
  }

  static int64_t frames_needed(const ops::Bands& bands, int64_t sequence) {
    const int64_t labels = bands.targets->lengths()[sequence];
    return bands.is_monotonic ? labels : std::min<int64_t>(labels, 1);
  }

  // Gives the number of their labels.
  static int64_t note_short_sequences(const ops::Bands& bands, Context& context) {
    int64_t labels = 0;
    for (int64_t i = 0; i < bands.frames->size(); ++i) {
      if (const int64_t frames = bands.frames->lengths()[i]; frames < frames_needed(bands, i)) {
        labels += bands.targets->lengths()[i];
        context.notices.push_back(
            {sequence_in_batch(*bands.frames, i),
             fmt::format("too short for its transducer target ({} frames, {} needed), so it adds 0 "
                         "to the loss; the score :long_enough leaves it out",
                         frames, frames_needed(bands, i))});
      }
    }
    return labels;
  }

  // Any other sequence without a path has logits of -inf, and then the loss must show that.
  static at::Tensor loss_of(const ops::PathSum& paths, const ops::Bands& bands) {
    const at::Tensor& labels = bands.targets->lengths_on_device();
    const at::Tensor is_too_short =
        bands.frames->lengths_on_device() < (bands.is_monotonic ? labels : labels.clamp_max(1));
    return -paths.log_likelihoods.masked_fill(is_too_short, 0).sum();
  }

  const Joint& joint_;
  int64_t blank_;
  std::optional<int64_t> prune_range_;
  double simple_scale_ = 0;
  const Linear* simple_acoustic_ = nullptr;
  const Linear* simple_history_ = nullptr;
};

}  // namespace

void register_transducer_classes(Registry& registry) {
  registry.add<NodeClass>("joint", maker_of<JointNode>());
  registry.add<LossClass>("transducer", maker_of<TransducerLoss>());
}

}  // namespace rtrain
