#include "nn/nodes/operands.h"

#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/error.h"

namespace rtrain {

void require_same_sequences(const Layout& a, const Layout& b) {
  if (a.size() != b.size() || a.nesting().owners != b.nesting().owners) {
    throw Error("the inputs are cut into different numbers of chunks or hypotheses, so they cannot be paired");
  }
}

std::vector<int64_t> owners_in(const Layout& outer, const Layout& inner, int levels) {
  std::vector<int64_t> owners(inner.size());
  std::iota(owners.begin(), owners.end(), 0);
  const Layout* layout = &inner;
  for (int level = 0; level < levels; ++level) {
    for (int64_t& owner : owners) {
      owner = layout->nesting().owners.at(owner);
    }
    layout = layout->nesting().outer.get();
  }
  require_same_sequences(*layout, outer);
  return owners;
}

void require_frames(const Layout& layout, std::string_view what) {
  const auto empty = std::ranges::find(layout.lengths(), 0);
  if (empty != layout.lengths().end()) {
    throw Error("{} over time needs at least one frame, but sequence {} of the batch has none", what,
                sequence_in_batch(layout, empty - layout.lengths().begin()));
  }
}

bool read_axis_is_time(const Options& options, const std::optional<std::string>& fallback) {
  return options.choice("axis", {"time", "feature"}, fallback) == "time";
}

Operands::Operands(const std::vector<Setting>& settings, NodeBuilder& build) {
  size_t inputs = 0;
  for (const Setting& setting : settings) {
    Operand operand = {.setting = setting, .spec = {.has_time = false}};
    if (setting.is_integer()) {
      operand.number = setting.as<int64_t>();
      operand.spec.kind = Spec::Kind::integer;
    } else if (setting.is_number()) {
      operand.number = setting.as<double>();
    } else {
      operand.name = setting.as<std::string>();
      operand.spec = build.input(setting);
      operand.input = inputs++;
    }
    operands_.push_back(std::move(operand));
  }
  if (inputs == 0) {
    throw settings.at(0).error("at least one operand must be a node or a data key");
  }

  const auto rank = [](const Operand& x) { return std::tuple(!x.number, x.spec.nesting, x.spec.has_time); };
  leader_ = std::ranges::max_element(operands_, {}, rank) - operands_.begin();
  for (const Operand& operand : operands_) {
    if (operand.spec.has_time) {
      require_same_nesting(operand.setting, operand.spec, spec(leader_));
    }
  }
}

void Operands::require_booleans(size_t index) const {
  if (spec(index).kind != Spec::Kind::boolean) {
    throw operands_[index].setting.error("this is {}, but booleans are needed; a compare node gives them",
                                         spec(index).describe());
  }
}

Spec Operands::frames() const { return {.has_time = spec(leader_).has_time, .nesting = spec(leader_).nesting}; }

Spec Operands::frames_and_features() const {
  const auto size = [](const Operand& x) {
    return std::tuple(element_count(x.spec.frame_shape), x.spec.frame_shape.size());
  };
  const Operand& widest = *std::ranges::max_element(operands_, {}, size);
  for (const Operand& operand : operands_) {
    const Shape& shape = operand.spec.frame_shape;
    if (shape != widest.spec.frame_shape && !shape.empty() && shape != Shape{1}) {
      throw operand.setting.error("'{}' is {}, but '{}' is {}; operands need the same features, or one, or none",
                                  operand.name, operand.spec.describe(), widest.name, widest.spec.describe());
    }
  }
  Spec result = frames();
  result.frame_shape = widest.spec.frame_shape;
  // Scaled samples keep their rate and shifted logits their labels, but arithmetic on labels gives other labels.
  if (widest.spec.kind == Spec::Kind::real) {
    result.origin = widest.spec.origin;
  }
  return result;
}

Operands::Aligned Operands::align(const Inputs& inputs) const {
  Aligned result = {.values = {}, .layout = inputs[operands_[leader_].input].layout};
  for (const Operand& operand : operands_) {
    result.values.push_back(align(operand, inputs));
  }
  return result;
}

at::Tensor Operands::align(const Operand& operand, const Inputs& inputs) const {
  const Operand& leader = operands_[leader_];
  const Layout& target = *inputs[leader.input].layout;
  if (operand.number) {
    const at::ScalarType type = operand.spec.kind == Spec::Kind::real ? at::kFloat : at::kLong;
    return at::scalar_tensor(*operand.number, at::TensorOptions(target.device()).dtype(type));
  }

  const Sequences& x = inputs[operand.input];
  const int levels = leader.spec.nesting - operand.spec.nesting;
  if (levels == 0 && operand.spec.has_time == leader.spec.has_time) {
    require_same_lengths(target, leader.name, *x.layout, operand.name);
    return x.values;
  }
  const std::vector<int64_t> owners = owners_in(*x.layout, target, levels);
  const at::Tensor& owner_of_row =
      target.index(fmt::format("owner of row, {} levels up", levels), [owners](const Layout& inner) {
        std::vector<int64_t> rows;
        for (size_t i = 0; i < owners.size(); ++i) {
          rows.insert(rows.end(), inner.lengths()[i], owners[i]);
        }
        return rows;
      });
  return x.values.index_select(0, owner_of_row);
}

Operands::Aligned Operands::broadcast(const Inputs& inputs) const {
  Aligned result = align(inputs);
  const int64_t rank = std::ranges::max(result.values, {}, &at::Tensor::dim).dim();
  for (at::Tensor& value : result.values) {
    while (value.dim() > 0 && value.dim() < rank) {
      value = value.unsqueeze(-1);
    }
  }
  return result;
}

}  // namespace rtrain
