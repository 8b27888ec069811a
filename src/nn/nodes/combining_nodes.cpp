#include <ATen/ops/cat.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <map>
#include <string>

#include "nn/class_groups.h"
#include "nn/nodes/operands.h"

// The nodes that make one frame from the same frame of several values.
namespace rtrain {
namespace {

using Kind = Spec::Kind;
using Binary = at::Tensor (*)(const at::Tensor&, const at::Tensor&);

Binary read_kind(const Options& options, const std::map<std::string, Binary>& operations) {
  std::vector<std::string> names;
  names.reserve(operations.size());
  for (const auto& [name, operation] : operations) {
    names.push_back(name);
  }
  return operations.at(options.choice("kind", names));
}

std::vector<Setting> at_least_two(const Options& options) {
  std::vector<Setting> items = options.at("from").one_or_many();
  if (items.size() < 2) {
    throw options.error("from", "at least two operands are needed, as in [a, b]");
  }
  return items;
}

std::vector<Setting> exactly_two(const Options& options) {
  std::vector<Setting> items = options.at("from").one_or_many();
  if (items.size() != 2) {
    throw options.error("from", "two operands are needed, as in [a, b], not {}", items.size());
  }
  return items;
}

// The kind that can hold all operands from `first` on.
Kind widest_kind(const Operands& operands, size_t first) {
  static_assert(Kind::real < Kind::integer && Kind::integer < Kind::boolean);
  Kind kind = Kind::boolean;
  for (size_t i = first; i < operands.size(); ++i) {
    kind = std::min(kind, operands.spec(i).kind);
  }
  return kind;
}

// Labels stay labels among whole numbers and other labels of the same vocabulary size.
void keep_labels(Spec& result, const Operands& operands, size_t first) {
  const Spec* labels = nullptr;
  for (size_t i = first; i < operands.size(); ++i) {
    if (operands.is_number(i)) {
      continue;
    }
    if (labels != nullptr && labels->classes != operands.spec(i).classes) {
      return;
    }
    labels = &operands.spec(i);
  }
  if (labels != nullptr && result.kind == Kind::integer) {
    result.classes = labels->classes;
  }
}

class Concat final : public Node {
 public:
  Concat(const Options& options, NodeBuilder& build) : operands_(read_parts(options), build) {
    int64_t dim = 0;
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Spec& part = operands_.spec(i);
      if (operands_.is_number(i) || part.classes || part.frame_shape.size() > 1) {
        throw read_parts(options)[i].error("this is {}, which has no features to join",
                                           operands_.is_number(i) ? "a number" : part.describe());
      }
      dim += element_count(part.frame_shape);
    }
    Spec result = operands_.frames().with_dim(dim);
    result.kind = widest_kind(operands_, 0);
    build.output(result);
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    auto [parts, layout] = operands_.align(inputs);
    for (at::Tensor& part : parts) {
      if (part.dim() == 1) {
        part = part.unsqueeze(1);
      }
    }
    return {{at::cat(parts, 1), layout}};
  }

 private:
  static std::vector<Setting> read_parts(const Options& options) {
    std::vector<Setting> parts = options.at("from").one_or_many();
    if (parts.empty()) {
      throw options.error("from", "the list is empty; name the values to join, as in [a, b]");
    }
    return parts;
  }

  Operands operands_;
};

class Combine final : public Node {
 public:
  Combine(const Options& options, NodeBuilder& build)
      : operands_(at_least_two(options), build),
        operation_(read_kind(options, operations())),
        logical_(options.get<std::string>("kind").starts_with("logical_")) {
    Spec result = operands_.frames_and_features();
    if (logical_) {
      for (size_t i = 0; i < operands_.size(); ++i) {
        operands_.require_booleans(i);
      }
      result.kind = Kind::boolean;
    } else if (options.get<std::string>("kind") != "truediv") {
      result.kind = std::min(Kind::integer, widest_kind(operands_, 0));
      keep_labels(result, operands_, 0);
    }
    build.output(result);
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    const auto [values, layout] = operands_.broadcast(inputs);
    at::Tensor result;
    for (const at::Tensor& value : values) {
      // In arithmetic, booleans count as 0 and 1.
      const at::Tensor operand = !logical_ && value.scalar_type() == at::kBool ? value.to(at::kLong) : value;
      result = result.defined() ? operation_(result, operand) : operand;
    }
    return {{result, layout}};
  }

 private:
  static std::map<std::string, Binary> operations() {
    using T = const at::Tensor&;
    return {{"add", [](T a, T b) { return a.add(b); }},
            {"sub", [](T a, T b) { return a.sub(b); }},
            {"mul", [](T a, T b) { return a.mul(b); }},
            {"truediv", [](T a, T b) { return a.div(b); }},
            {"maximum", [](T a, T b) { return a.maximum(b); }},
            {"minimum", [](T a, T b) { return a.minimum(b); }},
            {"logical_and", [](T a, T b) { return a.logical_and(b); }},
            {"logical_or", [](T a, T b) { return a.logical_or(b); }}};
  }

  Operands operands_;
  Binary operation_;
  bool logical_;
};

class Compare final : public Node {
 public:
  Compare(const Options& options, NodeBuilder& build)
      : operands_(exactly_two(options), build), operation_(read_kind(options, operations())) {
    Spec result = operands_.frames_and_features();
    result.kind = Kind::boolean;
    build.output(result);
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    const auto [values, layout] = operands_.broadcast(inputs);
    return {{operation_(values[0], values[1]), layout}};
  }

 private:
  static std::map<std::string, Binary> operations() {
    using T = const at::Tensor&;
    return {{"equal", [](T a, T b) { return a.eq(b); }},   {"not_equal", [](T a, T b) { return a.ne(b); }},
            {"less", [](T a, T b) { return a.lt(b); }},    {"less_equal", [](T a, T b) { return a.le(b); }},
            {"greater", [](T a, T b) { return a.gt(b); }}, {"greater_equal", [](T a, T b) { return a.ge(b); }}};
  }

  Operands operands_;
  Binary operation_;
};

class Where final : public Node {
 public:
  Where(const Options& options, NodeBuilder& build) : operands_(condition_and_choices(options), build) {
    operands_.require_booleans(0);
    Spec result = operands_.frames_and_features();
    result.kind = widest_kind(operands_, 1);
    keep_labels(result, operands_, 1);
    build.output(result);
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    const auto [values, layout] = operands_.broadcast(inputs);
    return {{at::where(values[0], values[1], values[2]), layout}};
  }

 private:
  static std::vector<Setting> condition_and_choices(const Options& options) {
    const std::vector<Setting> choices = exactly_two(options);
    return {options.at("cond"), choices[0], choices[1]};
  }

  Operands operands_;
};

}  // namespace

void register_combining_nodes(Registry& registry) {
  registry.add<NodeClass>("concat", maker_of<Concat>());
  registry.add<NodeClass>("combine", maker_of<Combine>());
  registry.add<NodeClass>("compare", maker_of<Compare>());
  registry.add<NodeClass>("where", maker_of<Where>());
}

}  // namespace rtrain
