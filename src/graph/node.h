#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/options.h"
#include "config/registry.h"
#include "graph/context.h"
#include "graph/decoder.h"
#include "graph/module.h"
#include "graph/spec.h"
#include "ops/layout.h"

namespace rtrain {

// In the order in which the constructor declared them.
using Inputs = std::vector<Sequences>;
using Outputs = std::vector<Sequences>;

// A module that a config can name.
class Node : public Module {
 public:
  virtual Outputs forward(const Inputs& inputs, Context& context) const = 0;
  // Whether it has layers that go through run_layer.
  virtual bool has_layers() const { return false; }
  // The labels that it puts before each sequence, which a search must give to the model behind it.
  virtual std::vector<int64_t> prepended_labels() const { return {}; }
};

struct LossValue {
  // A float32 scalar on the device.
  at::Tensor sum;
  // The number of frames or labels that it is the sum over.
  int64_t count = 0;
  // Undefined, or a float32 scalar on the device: the part of `count` in sequences too short to be scored, which add 0.
  at::Tensor too_short{};
};

// An entry of `losses`. It declares inputs as a node does, but no output.
class Loss : public Module {
 public:
  virtual LossValue forward(const Inputs& inputs, Context& context) const = 0;
  // If so, training computes its first input a second time, with other random draws, and appends that to the inputs.
  virtual bool compares_two_passes() const { return false; }
};

// A node that can also take one frame of each hypothesis at a time, as part of a language model in a search.
class Stepwise {
 public:
  // Tensors with one row a hypothesis; none before the first step. A row of zeros has taken no step either.
  using State = std::vector<at::Tensor>;

  virtual ~Stepwise() = default;
  // False if this node's options make it look ahead.
  virtual bool is_causal() const { return true; }
  virtual at::Tensor step(const at::Tensor& frames, State& state, Context& context) const = 0;
};

// A node of one input that maps each frame on its own.
class FrameNode : public Node, public Stepwise {
 public:
  virtual at::Tensor apply(const at::Tensor& frames, Context& context) const = 0;

  Outputs forward(const Inputs& inputs, Context& context) const override;
  at::Tensor step(const at::Tensor& frames, State& state, Context& context) const override;
};

// Top-level options that change how nodes behave.
struct Behavior {
  int64_t version = 30;
  bool dropout_broadcast = true;
  // The key `random_seed`.
  uint64_t seed = 42;
};

// A model that reads labels one at a time, and those that it reads before the first.
struct LabelReader {
  std::shared_ptr<const Decoder> decoder;
  std::vector<int64_t> first_labels;
  // How many labels it knows.
  int64_t classes = 0;
};

// What a node's constructor uses to declare its inputs and outputs. Keys are those of the node's options.
class NodeBuilder {
 public:
  virtual ~NodeBuilder() = default;

  // Adds the node, named output or data key that the setting names to the inputs.
  virtual Spec input(const Setting& reference) = 0;
  Spec input(std::string_view key);
  // The same, but it may also name a search, which `input` refuses.
  virtual Spec search_input(const Setting& reference) = 0;
  // These also check the kind: floats with one feature axis; the same with a time axis; labels.
  Spec dense_input(std::string_view key);
  Spec dense_sequence_input(std::string_view key);
  Spec label_input(std::string_view key);

  // For a Decoder: the same as dense_sequence_input, and a search that borrows this node gets that input as well.
  virtual Spec memory_input(std::string_view key) = 0;

  // Adds to the inputs what another node has as its input number `index`.
  virtual Spec input_of(const Setting& node, size_t index) = 0;
  // Adds a further output of the node that is the `origin` of a value. Nothing if that is no node, or has none such.
  virtual std::optional<Spec> output_of(const std::string& origin, const std::string& name) = 0;

  // Gives the spec without making the value an input, so it is not computed for this node.
  virtual Spec peek(const Setting& reference) = 0;
  // Another node's module, for its parameters and methods. Its output is not computed for this node.
  virtual const Node& borrow(const Setting& reference) = 0;

  // Borrows a model of the next label: a node that is a Decoder, or the last of a chain of Stepwise nodes that starts
  // at labels.
  virtual std::shared_ptr<const Decoder> decoder(const Setting& reference) = 0;
  // The same for the model that gives another node its input number `index`.
  virtual LabelReader reader_behind(const Setting& node, size_t index) = 0;
  // Borrows a Decoder node that may itself read this node, so the pointer is set only when the graph is complete. Its
  // memory_input must be this node's first input.
  virtual void decoder_later(const Setting& reference, const Decoder*& place) = 0;
  // Adds to the inputs the memory_input of such a model, if it has one.
  virtual std::optional<Spec> memory_of(const Setting& reference) = 0;

  // The first output is the node's own; others are NODE.name.
  virtual void output(Spec spec, std::string name = {}) = 0;

  // For a loss that has no gradient: makes it as_error.
  virtual void count_as_error() = 0;

  // These say what is assumed of the value that `from` names in `options`, so that it can be checked: which label of
  // the logits is CTC's blank (the key `blank_index`), and the rate of the samples (the key `sampling_rate`).
  virtual void use_blank(const Options& options, int64_t label) = 0;
  virtual void expect_sample_rate(const Options& options, int64_t rate) = 0;

  // Dotted, as in `encoder.layers.3`.
  virtual const std::string& name() const = 0;
  virtual const Options& options() const = 0;
  virtual const Behavior& behavior() const = 0;
  virtual Registry& registry() const = 0;
};

struct NodeClass {
  static constexpr std::string_view kName = "node";
  using Maker = std::function<std::unique_ptr<Node>(const Options&, NodeBuilder&)>;
};

struct LossClass {
  static constexpr std::string_view kName = "loss";
  using Maker = std::function<std::unique_ptr<Loss>(const Options&, NodeBuilder&)>;
};

// The maker of a node or loss whose constructor takes the options, the builder and `extra`.
template <typename Class, typename... Extra>
auto maker_of(Extra... extra) {
  return [=](const Options& options, NodeBuilder& build) { return std::make_unique<Class>(options, build, extra...); };
}

// For constructors: these throw an InputError at the setting, which names a value of this `spec`.
void require_time(const Setting& reference, const Spec& spec);
void require_same_nesting(const Setting& reference, const Spec& spec, const Spec& partner);

// For messages: the index in the batch of a sequence, or of the one that a chunk or hypothesis belongs to.
int64_t sequence_in_batch(const Layout& layout, int64_t sequence);

// Throws an Error unless each sequence is as long in `a` as in `b`. The names are for the message.
void require_same_lengths(const Layout& a, std::string_view a_name, const Layout& b, std::string_view b_name);

}  // namespace rtrain
