#include "graph/node.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"

namespace rtrain {

std::string Spec::describe() const {
  if (search) {
    return "hypotheses";
  }
  std::vector<std::string> axes;
  if (has_time) {
    axes.emplace_back("T");
  }
  for (const int64_t size : frame_shape) {
    axes.push_back(std::to_string(size));
  }
  std::string type = kind == Kind::real ? "float" : "bool";
  if (kind == Kind::integer) {
    type = classes ? fmt::format("labels({})", *classes) : "int";
  }
  const std::vector<std::string_view> lists(nesting, "list of ");
  return fmt::format("{}{} [{}]", fmt::join(lists, ""), type, fmt::join(axes, ", "));
}

Outputs FrameNode::forward(const Inputs& inputs, Context& context) const {
  return {inputs[0].with_values(apply(inputs[0].values, context))};
}

at::Tensor FrameNode::step(const at::Tensor& frames, State& /*state*/, Context& context) const {
  return apply(frames, context);
}

Spec NodeBuilder::input(std::string_view key) { return input(options().at(key)); }

Spec NodeBuilder::dense_input(std::string_view key) {
  Spec spec = input(key);
  if (spec.kind != Spec::Kind::real || spec.frame_shape.size() != 1) {
    throw options().error(key, "'{}' is {}, but floats with a feature axis are needed{}",
                          options().get<std::string>(key), spec.describe(),
                          spec.classes ? "; an embedding node turns labels into floats" : "");
  }
  return spec;
}

Spec NodeBuilder::dense_sequence_input(std::string_view key) {
  Spec spec = dense_input(key);
  require_time(options().at(key), spec);
  return spec;
}

Spec NodeBuilder::label_input(std::string_view key) {
  Spec spec = input(key);
  if (!spec.classes || !spec.frame_shape.empty()) {
    throw options().error(key, "'{}' is {}, but labels are needed", options().get<std::string>(key), spec.describe());
  }
  return spec;
}

void require_time(const Setting& reference, const Spec& spec) {
  if (!spec.has_time) {
    throw reference.error("'{}' is {}, but a time axis is needed", reference.as<std::string>(), spec.describe());
  }
}

void require_same_nesting(const Setting& reference, const Spec& spec, const Spec& partner) {
  if (spec.nesting != partner.nesting) {
    throw reference.error("'{}' is {}, which cannot be paired with {}; cut both into chunks or hypotheses, or neither",
                          reference.as<std::string>(), spec.describe(), partner.describe());
  }
}

void require_same_lengths(const Layout& a, std::string_view a_name, const Layout& b, std::string_view b_name) {
  if (a.size() != b.size()) {
    throw Error("'{}' has {} sequences but '{}' has {}, and they are paired one by one", a_name, a.size(), b_name,
                b.size());
  }
  const auto [in_a, in_b] = std::ranges::mismatch(a.lengths(), b.lengths());
  if (in_a != a.lengths().end()) {
    throw Error("'{}' and '{}' are paired frame by frame, but their lengths are {} and {} in sequence {} of the batch",
                a_name, b_name, *in_a, *in_b, sequence_in_batch(a, in_a - a.lengths().begin()));
  }
}

int64_t sequence_in_batch(const Layout& layout, int64_t sequence) {
  const Layout::Nesting& nesting = layout.nesting();
  return nesting.outer ? sequence_in_batch(*nesting.outer, nesting.owners[sequence]) : sequence;
}

}  // namespace rtrain
