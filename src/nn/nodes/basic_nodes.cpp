#include <memory>
#include <string>

#include "graph/logits.h"
#include "nn/class_groups.h"
#include "nn/layers/dropout.h"
#include "nn/layers/functions.h"
#include "nn/layers/linear.h"
#include "nn/layers/norm.h"
#include "ops/lstm.h"

// The nodes that can run one frame at a time.
namespace rtrain {
namespace {

class LinearNode final : public FrameNode, public LogitsSource {
 public:
  LinearNode(const Options& options, NodeBuilder& build) {
    const Spec input = build.dense_input("from");
    const int64_t out_dim = options.at_least("out_dim", 1);
    linear_ = add_child("", std::make_unique<Linear>(input.dim(), out_dim, options.get("with_bias", true)));
    build.output(input.with_dim(out_dim));
  }

  at::Tensor apply(const at::Tensor& frames, Context& context) const override {
    return linear_->forward(frames, context);
  }

  const OutputLayer& output_layer() const override { return *linear_; }
  Outputs forward_to_hidden(const Inputs& inputs, Context& /*context*/) const override { return inputs; }

 private:
  const Linear* linear_;
};

class EmbeddingNode final : public FrameNode {
 public:
  EmbeddingNode(const Options& options, NodeBuilder& build) {
    const Spec input = build.label_input("from");
    const int64_t out_dim = options.at_least("out_dim", 1);
    embedding_ = add_child("", std::make_unique<Embedding>(*input.classes, out_dim));
    build.output(input.with_dim(out_dim));
  }

  at::Tensor apply(const at::Tensor& frames, Context& context) const override {
    return embedding_->forward(frames, context);
  }

 private:
  const Embedding* embedding_;
};

class NormNode final : public FrameNode {
 public:
  NormNode(const Options& options, NodeBuilder& build) {
    const Spec input = build.dense_input("from");
    norm_ = add_child("", std::make_unique<Norm>(options, input.dim()));
    build.output(input);
  }

  at::Tensor apply(const at::Tensor& frames, Context& context) const override {
    return norm_->forward(frames, context);
  }

 private:
  const Norm* norm_;
};

Spec float_input(const Options& options, NodeBuilder& build) {
  Spec input = build.input("from");
  if (input.kind != Spec::Kind::real) {
    throw options.error("from", "'{}' is {}, but floats are needed", options.get<std::string>("from"),
                        input.describe());
  }
  return input;
}

class DropoutNode final : public FrameNode {
 public:
  DropoutNode(const Options& options, NodeBuilder& build) : dropout_{read_dropout_rate(options, "drop_prob")} {
    build.output(float_input(options, build));
  }

  at::Tensor apply(const at::Tensor& frames, Context& context) const override { return dropout_(frames, context); }

 private:
  Dropout dropout_;
};

class FunctionNode final : public FrameNode {
 public:
  FunctionNode(const Options& options, NodeBuilder& build, const std::string& name) : function_(name) {
    if (name == "identity" || name == "stop_gradient") {
      build.output(build.input("from"));
    } else if (name == "softmax" || name == "log_softmax") {
      build.output(build.dense_input("from"));
    } else {
      build.output(float_input(options, build));
    }
  }

  at::Tensor apply(const at::Tensor& frames, Context& /*context*/) const override { return function_(frames); }

 private:
  Function function_;
};

class LstmNode final : public Node, public Stepwise {
 public:
  LstmNode(const Options& options, NodeBuilder& build)
      : dim_(options.at_least("out_dim", 1)), direction_(options.get("direction", 1)) {
    if (direction_ != 1 && direction_ != -1) {
      throw options.error("direction", "{} is not a direction; use 1 for forwards or -1 for backwards", direction_);
    }
    const Spec input = build.dense_sequence_input("from");
    ff_weight_ = add_matrix("ff_weight", {4 * dim_, input.dim()}, Parameter::Role::transposed_matrix, init::glorot());
    rec_weight_ = add_matrix("rec_weight", {4 * dim_, dim_}, Parameter::Role::transposed_matrix, init::glorot());
    if (options.get("with_bias", true)) {
      bias_ = add_parameter("bias", {4 * dim_}, init::zeros());
    }
    build.output(input.with_dim(dim_));
  }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    const Sequences x = inputs[0].with_values(inputs[0].values.to(context.compute_type));
    return {x.with_values(ops::lstm(x, weights(context), direction_))};
  }

  bool is_causal() const override { return direction_ == 1; }

  at::Tensor step(const at::Tensor& frames, State& state, Context& context) const override {
    const at::Tensor x = frames.to(context.compute_type);
    if (state.empty()) {
      state = {x.new_zeros({x.size(0), dim_}), x.new_zeros({x.size(0), dim_}, at::kFloat)};
    }
    const ops::LstmState next = ops::lstm_step(x, {state[0], state[1]}, weights(context));
    state = {next.hidden, next.cell};
    return next.hidden;
  }

 private:
  ops::LstmWeights weights(Context& context) const {
    ops::LstmWeights weights{ff_weight_->projection(context.compute_type),
                             rec_weight_->projection(context.compute_type)};
    weights.input.bias = bias_ != nullptr ? bias_->value : at::Tensor();
    return weights;
  }

  int64_t dim_;
  int64_t direction_;
  const Parameter* ff_weight_;
  const Parameter* rec_weight_;
  const Parameter* bias_ = nullptr;
};

}  // namespace

void register_basic_nodes(Registry& registry) {
  registry.add<NodeClass>("linear", maker_of<LinearNode>());
  registry.add<NodeClass>("embedding", maker_of<EmbeddingNode>());
  registry.add<NodeClass>("layer_norm", maker_of<NormNode>());
  registry.add<NodeClass>("rms_norm", maker_of<NormNode>());
  registry.add<NodeClass>("dropout", maker_of<DropoutNode>());
  registry.add<NodeClass>("lstm", maker_of<LstmNode>());
  for (const std::string& name : Function::names()) {
    registry.add<NodeClass>(name, maker_of<FunctionNode>(name));
  }
}

}  // namespace rtrain
