#include <ATen/TensorOperators.h>
#include <algorithm>
#include <limits>
#include <string>

#include "nn/class_groups.h"
#include "nn/nodes/operands.h"

namespace rtrain {
namespace {

class Reduce final : public Node {
 public:
  Reduce(const Options& options, NodeBuilder& build)
      : mode_(options.choice("mode", {"sum", "mean", "max", "min", "logsumexp", "argmax"})),
        over_time_(read_axis_is_time(options)) {
    const Spec input = build.input("from");
    Spec result = {.frame_shape = input.frame_shape, .has_time = input.has_time, .nesting = input.nesting};
    if (over_time_) {
      require_time(options.at("from"), input);
      result.has_time = false;
    } else if (input.frame_shape.empty()) {
      throw options.error("axis", "'{}' is {}, which has no feature axis", options.get<std::string>("from"),
                          input.describe());
    } else {
      result.frame_shape.pop_back();
    }

    if (mode_ == "argmax") {
      result.kind = Spec::Kind::integer;
      result.classes = over_time_ ? std::nullopt : std::optional(input.dim());
    } else if (mode_ == "max" || mode_ == "min") {
      result.kind = input.kind;
      result.classes = input.classes;
    } else if (mode_ == "sum" && input.kind != Spec::Kind::real) {
      result.kind = Spec::Kind::integer;
    }
    in_floats_ = input.kind == Spec::Kind::real || result.kind == Spec::Kind::real;
    gives_booleans_ = result.kind == Spec::Kind::boolean;
    build.output(result);
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    // A sum over many frames in bfloat16 would lose most of them.
    const Sequences x = inputs[0].with_values(inputs[0].values.to(in_floats_ ? at::kFloat : at::kLong));
    const at::Tensor result = over_time_ ? along_time(x) : along_axis(x.values, -1);
    return {{gives_booleans_ ? result.to(at::kBool) : result, over_time_ ? x.layout->without_time() : x.layout}};
  }

 private:
  at::Tensor along_axis(const at::Tensor& x, int64_t axis) const {
    if (mode_ == "sum") {
      return x.sum(axis);
    }
    if (mode_ == "mean") {
      return x.mean(axis);
    }
    if (mode_ == "max") {
      return x.amax(axis);
    }
    if (mode_ == "min") {
      return x.amin(axis);
    }
    return mode_ == "argmax" ? x.argmax(axis) : x.logsumexp(axis);
  }

  at::Tensor along_time(const Sequences& x) const {
    const Layout& layout = *x.layout;
    if (mode_ != "sum") {
      require_frames(layout, mode_);
    }
    if (mode_ != "sum" && mode_ != "mean") {
      return along_axis(padded(x), 1);
    }
    Shape shape = x.values.sizes().vec();
    shape[0] = layout.size();
    at::Tensor sums = x.values.new_zeros(shape).index_add_(0, layout.sequence_of_row(), x.values);
    if (mode_ == "sum") {
      return sums;
    }
    std::fill(shape.begin() + 1, shape.end(), 1);
    return sums / layout.lengths_on_device().view(shape);
  }

  // [sequences, longest, ...], filled up with what never wins.
  at::Tensor padded(const Sequences& x) const {
    const int64_t sign = mode_ == "min" ? 1 : -1;
    const at::Scalar loser = in_floats_
                                 ? at::Scalar(static_cast<double>(sign) * std::numeric_limits<double>::infinity())
                                 : at::Scalar(sign * std::numeric_limits<int64_t>::max());
    return x.layout->padded(x.values, loser);
  }

  std::string mode_;
  bool over_time_;
  bool in_floats_;
  bool gives_booleans_;
};

}  // namespace

void register_reduce(Registry& registry) { registry.add<NodeClass>("reduce", maker_of<Reduce>()); }

}  // namespace rtrain
