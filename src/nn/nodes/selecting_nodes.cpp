#include <ATen/TensorOperators.h>
#include <ATen/ops/result_type.h>

#include <algorithm>
#include <memory>
#include <span>
#include <string>

#include "base/error.h"
#include "nn/class_groups.h"
#include "nn/nodes/operands.h"
#include "ops/transfer.h"

// The nodes that pick frames or features by the values of another node. They read the device.
namespace rtrain {
namespace {

void require_indices(const Setting& setting, const Spec& spec) {
  if (spec.kind != Spec::Kind::integer || !spec.frame_shape.empty()) {
    throw setting.error("this is {}, but one whole number for each frame or sequence is needed", spec.describe());
  }
}

Error out_of_range(int64_t index, int64_t size, std::string_view unit, int64_t sequence) {
  return Error("index {} is outside the {} {} of sequence {} of the batch; clip_to_valid: true would clamp it", index,
               size, unit, sequence);
}

// `sizes` is one for all rows of `indices`, or one each.
at::Tensor valid_indices(const Sequences& indices, const at::Tensor& sizes, bool clip, std::string_view unit) {
  at::Tensor clamped = indices.values.clamp_min(0).minimum(sizes - 1);
  if (clip || clamped.equal(indices.values)) {
    return clamped;
  }
  const auto row = clamped.ne(indices.values).nonzero()[0].item<int64_t>();
  const auto sequence = indices.layout->sequence_of_row()[row].item<int64_t>();
  throw out_of_range(indices.values[row].item<int64_t>(), sizes.expand_as(clamped)[row].item<int64_t>(), unit,
                     sequence_in_batch(*indices.layout, sequence));
}

class GatherFrames final : public Node {
 public:
  GatherFrames(const Options& options, NodeBuilder& build) : clip_(options.get("clip_to_valid", false)) {
    Spec result = build.input("from");
    require_time(options.at("from"), result);
    const Setting indices = options.at("indices");
    if (indices.is_number()) {
      fixed_ = indices.as<int64_t>();
      result.has_time = false;
    } else {
      const Spec spec = build.input(indices);
      require_indices(indices, spec);
      require_same_nesting(indices, spec, result);
      result.has_time = spec.has_time;
    }
    build.output(result);
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    const Sequences& x = inputs[0];
    require_frames(*x.layout, "gather");
    if (fixed_) {
      return {{x.values.index_select(0, fixed_rows(*x.layout)), x.layout->without_time()}};
    }
    return {inputs[1].with_values(x.values.index_select(0, rows_for(inputs[1], *x.layout)))};
  }

 private:
  at::Tensor fixed_rows(const Layout& layout) const {
    std::vector<int64_t> rows;
    for (int64_t i = 0; i < layout.size(); ++i) {
      const int64_t position = std::clamp<int64_t>(*fixed_, 0, layout.lengths()[i] - 1);
      if (position != *fixed_ && !clip_) {
        throw out_of_range(*fixed_, layout.lengths()[i], "frames", sequence_in_batch(layout, i));
      }
      rows.push_back(layout.offsets()[i] + position);
    }
    return to_device(std::move(rows), layout.device());
  }

  at::Tensor rows_for(const Sequences& indices, const Layout& layout) const {
    require_same_sequences(layout, *indices.layout);
    const at::Tensor& sequence = indices.layout->sequence_of_row();
    return layout.offsets_on_device().index_select(0, sequence) +
           valid_indices(indices, layout.lengths_on_device().index_select(0, sequence), clip_, "frames");
  }

  bool clip_;
  std::optional<int64_t> fixed_;
};

class GatherFeatures final : public Node {
 public:
  GatherFeatures(const Options& options, NodeBuilder& build)
      : operands_({options.at("from"), options.at("indices")}, build), clip_(options.get("clip_to_valid", false)) {
    if (operands_.spec(0).frame_shape.size() != 1) {
      throw options.error("from", "this is {}, but one feature axis is needed", operands_.spec(0).describe());
    }
    require_indices(options.at("indices"), operands_.spec(1));
    if (operands_.is_number(1)) {
      const auto feature = options.get<int64_t>("indices");
      const int64_t dim = operands_.spec(0).dim();
      fixed_ = std::clamp<int64_t>(feature, 0, dim - 1);
      if (*fixed_ != feature && !clip_) {
        throw options.error("indices", "{} is outside the {} features; clip_to_valid: true would clamp it", feature,
                            dim);
      }
    }
    Spec result = operands_.frames();
    result.kind = operands_.spec(0).kind;
    result.classes = operands_.spec(0).classes;
    build.output(result);
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    const auto [values, layout] = operands_.align(inputs);
    const int64_t dim = values[0].size(1);
    if (fixed_) {
      return {{values[0].select(1, *fixed_).contiguous(), layout}};
    }
    const at::Tensor features = valid_indices({values[1], layout}, values[1].new_full({}, dim), clip_, "features");
    return {{values[0].gather(1, features.unsqueeze(1)).squeeze(1), layout}};
  }

 private:
  Operands operands_;
  bool clip_;
  std::optional<int64_t> fixed_;
};

std::unique_ptr<Node> make_gather(const Options& options, NodeBuilder& build) {
  if (read_axis_is_time(options, "time")) {
    return std::make_unique<GatherFrames>(options, build);
  }
  return std::make_unique<GatherFeatures>(options, build);
}

void require_mask(const Setting& setting, const Spec& spec) {
  if (spec.kind != Spec::Kind::boolean || !spec.frame_shape.empty() || !spec.has_time) {
    throw setting.error("this is {}, but bool [T] is needed; a compare node gives booleans", spec.describe());
  }
}

// The rows where the mask holds, as sequences.
Sequences true_rows(const Sequences& mask) {
  const Array flags = to_array(mask.values);
  const std::span<const bool> holds = flags.values<const bool>();
  const Layout& layout = *mask.layout;
  std::vector<int64_t> rows;
  Lengths lengths(layout.size());
  for (int64_t i = 0; i < layout.size(); ++i) {
    for (int64_t row = layout.offsets()[i]; row < layout.offsets()[i + 1]; ++row) {
      if (holds[row]) {
        rows.push_back(row);
        ++lengths[i];
      }
    }
  }
  return {to_device(std::move(rows), layout.device()), layout.with_lengths(std::move(lengths))};
}

class MaskedSelect final : public Node {
 public:
  MaskedSelect(const Options& options, NodeBuilder& build)
      : operands_({options.at("mask"), options.at("from")}, build) {
    require_mask(options.at("mask"), operands_.spec(0));
    Spec result = operands_.spec(1);
    if (operands_.is_number(1)) {
      throw options.error("from", "a node or data key is needed, not a number");
    }
    result.has_time = true;
    result.nesting = operands_.frames().nesting;
    build.output(result);
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    const auto [values, layout] = operands_.align(inputs);
    const Sequences rows = true_rows({values[0], layout});
    return {rows.with_values(values[1].index_select(0, rows.values))};
  }

 private:
  Operands operands_;
};

class MaskedScatter final : public Node {
 public:
  MaskedScatter(const Options& options, NodeBuilder& build)
      : operands_(mask_and_backup(options), build), name_(options.get<std::string>("from")) {
    require_mask(options.at("mask"), operands_.spec(0));
    Spec result = build.input("from");
    require_time(options.at("from"), result);
    require_same_nesting(options.at("from"), result, operands_.spec(0));
    if (operands_.size() > 1) {
      const Spec& backup = operands_.spec(1);
      const bool fits = backup.kind == result.kind && backup.frame_shape == result.frame_shape;
      if (!fits && !(operands_.is_number(1) && result.kind <= backup.kind)) {
        throw options.error("backup", "this is {}, but frames like those of '{}' are needed, which is {}",
                            backup.describe(), name_, result.describe());
      }
    }
    build.output(result);
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    const auto [values, layout] = operands_.align(inputs);
    const Sequences& x = inputs.back();
    const Sequences rows = true_rows({values[0], layout});
    require_same_lengths(*x.layout, name_, *rows.layout, "the mask's true frames");

    Shape shape = x.values.sizes().vec();
    shape[0] = layout->rows();
    const at::Tensor backup = values.size() > 1 ? values[1] : x.values.new_zeros({});
    const at::ScalarType type = at::result_type(x.values, backup);
    return {{backup.to(type).expand(shape).index_copy(0, rows.values, x.values.to(type)), layout}};
  }

 private:
  static std::vector<Setting> mask_and_backup(const Options& options) {
    std::vector<Setting> settings = {options.at("mask")};
    if (const std::optional<Setting> backup = options.find("backup")) {
      settings.push_back(*backup);
    }
    return settings;
  }

  Operands operands_;
  std::string name_;
};

}  // namespace

void register_selecting_nodes(Registry& registry) {
  registry.add<NodeClass>("gather", make_gather);
  registry.add<NodeClass>("masked_select", maker_of<MaskedSelect>());
  registry.add<NodeClass>("masked_scatter", maker_of<MaskedScatter>());
}

}  // namespace rtrain
