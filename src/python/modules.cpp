#include <ATen/core/grad_mode.h>
#include <ATen/ops/rand.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "python/torch_code.h"

// The node and the loss of the class python.
namespace rtrain::python {
namespace {

Inputs trial_inputs(const std::vector<Spec>& specs, int64_t length) {
  const LayoutPtr frames = Layout::make({length, length - length / 4}, at::kCPU);
  Inputs inputs;
  for (const Spec& spec : specs) {
    const LayoutPtr layout = spec.has_time ? frames : frames->without_time();
    Shape shape = spec.frame_shape;
    shape.insert(shape.begin(), layout->rows());
    const at::Tensor numbers = at::rand(shape);
    inputs.push_back(
        {spec.kind == Spec::Kind::real ? numbers : numbers.to(spec.kind == Spec::Kind::integer ? at::kLong : at::kBool),
         layout});
  }
  return inputs;
}

class PythonNode final : public Node {
 public:
  PythonNode(const Options& options, NodeBuilder& build)
      : stride_(options.find("stride") ? options.at_least("stride", 1) : 0) {
    auto code = std::make_unique<TorchCode>(options, build);
    const Spec& first = code->input_specs()[0];
    // Samples need many more, since front ends take hundreds of them for a frame.
    const bool takes_samples = first.kind == Spec::Kind::real && element_count(first.frame_shape) == 1;
    const int64_t length = options.at_least("trial_length", 3, takes_samples ? 16001 : 211);
    is_packed_ = code->is_packed();
    try {
      with_python([&] {
        const at::NoGradGuard no_gradients;
        Context context;
        const Inputs inputs = trial_inputs(code->input_specs(), length);
        code->call(inputs, context, [&](py::handle result) { learn_output(read(result), inputs[0], first); });
        code->adopt_state();
      });
    } catch (const Error& error) {
      throw options.error("module", "in a trial call with sequences of {} frames (trial_length): {}", length,
                          error.what());
    }
    if (options.find("num_labels")) {
      if (spec_.kind != Spec::Kind::integer) {
        throw options.error("num_labels", "is for a module that returns labels, but this returns {}", spec_.describe());
      }
      spec_.classes = options.at_least("num_labels", 1);
    }
    code_ = add_child("", std::move(code));
    build.output(spec_);
  }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    Returned returned;
    code_->call(inputs, context, [&](py::handle result) { returned = read(result); });
    const at::ScalarType type = spec_.kind == Spec::Kind::real      ? context.compute_type
                                : spec_.kind == Spec::Kind::integer ? at::kLong
                                                                    : at::kBool;
    const Sequences result = as_sequences(returned, inputs[0].layout);
    return {result.with_values(result.values.to(type).contiguous())};
  }

 private:
  static constexpr int64_t kMostFramesLostAtEnds = 8;

  struct Returned {
    at::Tensor values;
    // Undefined for those of the first input.
    at::Tensor lengths;
  };

  static Returned read(py::handle result) {
    if (!py::isinstance<py::tuple>(result) && !py::isinstance<py::list>(result)) {
      return {unwrap(result, "the result"), {}};
    }
    if (py::len(result) != 2) {
      throw Error("it must return y or (y, lengths), but returns {} values", py::len(result));
    }
    return {unwrap(result[py::int_(0)], "the result"), unwrap(result[py::int_(1)], "the second result, the lengths,")};
  }

  void learn_output(const Returned& returned, const Sequences& input, const Spec& input_spec) {
    const at::Tensor& y = returned.values;
    const int64_t time_axis = is_packed_ ? 0 : 1;
    const int64_t frames = is_packed_ ? input.layout->rows() : input.layout->max_length();
    spec_.has_time =
        returned.lengths.defined() || (input_spec.has_time && y.dim() > time_axis && y.size(time_axis) == frames);
    if (spec_.has_time ? y.dim() <= time_axis : y.dim() == 0 || y.dim() > 2) {
      throw Error("it returns the shape {}; if it changes the lengths, it must return (y, lengths)", y.sizes().vec());
    }
    spec_.frame_shape = y.sizes().slice(spec_.has_time ? time_axis + 1 : 1).vec();
    spec_.kind = y.is_floating_point()          ? Spec::Kind::real
                 : y.scalar_type() == at::kBool ? Spec::Kind::boolean
                                                : Spec::Kind::integer;
    spec_.nesting = input_spec.nesting;

    as_sequences(returned, input.layout);
    // One that changes the lengths must state its stride, since a guess could shift every time mark.
    stride_ = stride_ == 0 && (!returned.lengths.defined() || returned.lengths.equal(input.layout->lengths_on_device()))
                  ? 1
                  : stride_;
    if (stride_ > 0 && returned.lengths.defined() &&
        std::abs(returned.lengths[0].item<int64_t>() - input.layout->max_length() / stride_) > kMostFramesLostAtEnds) {
      throw Error("it returns {} frames, which does not suit a stride of {}", returned.lengths[0].item<int64_t>(),
                  stride_);
    }
  }

  Sequences as_sequences(const Returned& returned, const LayoutPtr& input) const {
    const at::Tensor& y = returned.values;
    LayoutPtr layout = spec_.has_time ? input : input->without_time();
    if (returned.lengths.defined()) {
      const Array given = to_array(returned.lengths.to(at::kLong));
      const Lengths lengths(given.values<int64_t>().begin(), given.values<int64_t>().end());
      if (given.shape() != Shape{input->size()} ||
          std::ranges::any_of(lengths, [](int64_t length) { return length < 0; })) {
        throw Error("it must return a length of at least 0 for each of the {} sequences", input->size());
      }
      layout = lengths == input->lengths() && stride_ == 1
                   ? input
                   : input->with_lengths(lengths, {input->times().step * stride_, input->times().start});
    }
    const bool is_padded = spec_.has_time && !is_packed_;
    Shape wanted = is_padded ? Shape{layout->size(), layout->max_length()} : Shape{layout->rows()};
    wanted.insert(wanted.end(), spec_.frame_shape.begin(), spec_.frame_shape.end());
    Shape found = y.sizes().vec();
    // With its own lengths it may return more padding than is needed.
    if (is_padded && found.size() > 1 && (returned.lengths.defined() || wanted[1] == 0)) {
      found[1] = std::min(found[1], wanted[1]);
    }
    if (found != wanted) {
      throw Error("it returns the shape {}, but its lengths need {}", y.sizes().vec(), wanted);
    }
    return {is_padded ? layout->unpadded(y) : y, layout};
  }

  const TorchCode* code_;
  bool is_packed_;
  Spec spec_;
  // How many frames of the first input make one of the output; 0 if that is not known.
  int64_t stride_;
};

class PythonLoss final : public Loss {
 public:
  PythonLoss(const Options& options, NodeBuilder& build) {
    auto code = std::make_unique<TorchCode>(options, build);
    with_python_at(options.at("module"), [&] { code->adopt_state(); });
    code_ = add_child("", std::move(code));
  }

  LossValue forward(const Inputs& inputs, Context& context) const override {
    LossValue value;
    code_->call(inputs, context, [&](py::handle result) {
      if (!py::isinstance<py::tuple>(result) || py::len(result) != 2) {
        throw Error("a loss must return (sum, count), where the count is the number of frames or labels");
      }
      const at::Tensor sum = unwrap(result[py::int_(0)], "the loss's sum");
      const double count = py::float_(py::object(result[py::int_(1)]));
      if (sum.numel() != 1 || !(count >= 0 && count < 1e15) || count != std::floor(count)) {
        throw Error("a loss must return one number and a whole count, but returns the shape {} and {}",
                    sum.sizes().vec(), count);
      }
      value = {sum.reshape({}).to(inputs[0].layout->device(), at::kFloat), int64_t(count)};
    });
    return value;
  }

 private:
  const TorchCode* code_;
};

}  // namespace

void register_module_classes(Registry& registry) {
  registry.add<NodeClass>("python", maker_of<PythonNode>());
  registry.add<LossClass>("python", maker_of<PythonLoss>());
}

}  // namespace rtrain::python
