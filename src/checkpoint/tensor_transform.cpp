#include "checkpoint/tensor_transform.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

namespace rtrain {
namespace {

// Far above any real size, and low enough that sums of sizes cannot overflow.
constexpr int64_t kLargestAxisSize = int64_t{1} << 32;

Shape read_sizes(const Setting& setting) {
  Shape sizes;
  for (const Setting& item : setting.one_or_many()) {
    sizes.push_back(item.at_least(1));
    if (sizes.back() > kLargestAxisSize) {
      throw item.error("expected at most {}", kLargestAxisSize);
    }
  }
  if (sizes.empty()) {
    throw setting.error("expected at least one size");
  }
  return sizes;
}

Shape read_axis_order(const Setting& setting) {
  if (!setting.is_list()) {
    return setting.as<bool>() ? Shape{1, 0} : Shape{};
  }
  Shape order = setting.as<std::vector<int64_t>>();
  Shape axes(order.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) {
    throw setting.error("expected true, or each axis once in the new order, such as [2, 0, 1]");
  }
  return order;
}

TensorTransform read_split(const Options& options, const Setting& split) {
  const Setting from = options.at("from");
  if (from.is_list()) {
    throw split.error("one step cannot both join and split; write the join as a mapping under `from`");
  }
  TensorTransform transform{.kind = TensorTransform::Kind::split, .inputs = {TensorTransform::read(from)}};
  transform.part_sizes = split.is_list() ? read_sizes(split) : Shape{};
  transform.num_parts = split.is_list() ? std::ssize(transform.part_sizes) : split.at_least(1);
  transform.part = options.at_least("part", 0);
  if (transform.part >= transform.num_parts) {
    throw options.error("part", "there are {} parts, counted from 0", transform.num_parts);
  }
  return transform;
}

TensorTransform read_join(const Setting& from) {
  TensorTransform transform{.kind = TensorTransform::Kind::join};
  for (const Setting& item : from.one_or_many()) {
    transform.inputs.push_back(TensorTransform::read(item));
  }
  if (transform.inputs.empty()) {
    throw from.error("expected at least one tensor");
  }
  return transform;
}

int64_t axis_in(const at::Tensor& tensor, int64_t axis) {
  if (axis < -tensor.dim() || axis >= tensor.dim()) {
    throw InputError("a tensor of shape {} has no axis {}", tensor.sizes().vec(), axis);
  }
  return axis < 0 ? axis + tensor.dim() : axis;
}

int64_t share_of_group(int64_t size, int64_t groups) {
  if (size % groups != 0) {
    throw InputError("`interleave: {}` does not divide a part of size {}", groups, size);
  }
  return size / groups;
}

// Makes two axes of one: the groups, and what lies in each.
at::Tensor in_groups(const at::Tensor& tensor, int64_t axis, int64_t groups) {
  return tensor.unflatten(axis, {groups, share_of_group(tensor.size(axis), groups)});
}

at::Tensor split_tensor(const TensorTransform& split, const at::Tensor& whole) {
  const int64_t axis = axis_in(whole, split.axis);
  const int64_t length = whole.size(axis);
  const Shape& sizes = split.part_sizes;
  if (sizes.empty() ? length % split.num_parts != 0 : std::reduce(sizes.begin(), sizes.end()) != length) {
    throw InputError("axis {} of {} cannot be split into {}", axis, whole.sizes().vec(),
                     sizes.empty() ? fmt::format("{} equal parts", split.num_parts) : fmt::format("{}", sizes));
  }
  const int64_t size = sizes.empty() ? length / split.num_parts : sizes[split.part];
  const int64_t start = sizes.empty() ? split.part * size : std::reduce(sizes.begin(), sizes.begin() + split.part);
  return in_groups(whole, axis, split.groups)
      .narrow(axis + 1, share_of_group(start, split.groups), share_of_group(size, split.groups))
      .flatten(axis, axis + 1);
}

at::Tensor join_tensors(const TensorTransform& join, const std::vector<at::Tensor>& parts) {
  // That of a mapping which only transposes. Joining would copy.
  if (parts.size() == 1) {
    return parts[0];
  }
  const int64_t axis = axis_in(parts[0], join.axis);
  std::vector<at::Tensor> grouped;
  for (const at::Tensor& part : parts) {
    Shape expected = parts[0].sizes().vec();
    expected[axis] = part.size(axis_in(part, axis));
    if (part.sizes().vec() != expected) {
      throw InputError("{} and {} cannot be joined along axis {}", parts[0].sizes().vec(), part.sizes().vec(), axis);
    }
    grouped.push_back(in_groups(part, axis, join.groups));
  }
  return at::cat(grouped, axis + 1).flatten(axis, axis + 1);
}

}  // namespace

TensorTransform TensorTransform::read(const Setting& setting) {
  if (!setting.is_map()) {
    return take(setting.as<std::string>());
  }
  const Options options = setting.options();
  if (const std::optional<Setting> shape = options.find("zeros")) {
    return {.kind = Kind::zeros, .zeros_shape = read_sizes(*shape)};
  }
  const std::optional<Setting> split = options.find("split");
  TensorTransform transform = split ? read_split(options, *split) : read_join(options.at("from"));
  if (split || transform.inputs.size() > 1) {
    transform.axis = options.get("axis", 0);
    transform.groups = options.at_least("interleave", 1, 1);
  }
  if (const std::optional<Setting> transpose = options.find("transpose")) {
    transform.axis_order = read_axis_order(*transpose);
  }
  transform.flattens = options.get("flatten", false);
  return transform;
}

std::vector<std::string> TensorTransform::names() const {
  std::vector<std::string> all;
  if (kind == Kind::take) {
    all.push_back(name);
  }
  for (const TensorTransform& input : inputs) {
    std::ranges::move(input.names(), std::back_inserter(all));
  }
  return all;
}

TensorTransform TensorTransform::renamed(const std::function<std::string(const std::string&)>& rename) const {
  TensorTransform copy = *this;
  if (kind == Kind::take) {
    copy.name = rename(name);
  }
  for (TensorTransform& input : copy.inputs) {
    input = input.renamed(rename);
  }
  return copy;
}

at::Tensor TensorTransform::apply(const std::function<at::Tensor(const std::string&)>& tensor_named,
                                  at::Device device) const {
  std::vector<at::Tensor> parts;
  parts.reserve(inputs.size());
  for (const TensorTransform& input : inputs) {
    parts.push_back(input.apply(tensor_named, device));
  }
  // Zeros are bytes, so that they take on the type of whatever they are joined to.
  at::Tensor result = kind == Kind::take    ? tensor_named(name)
                      : kind == Kind::zeros ? at::zeros(zeros_shape, at::TensorOptions(device).dtype(at::kByte))
                      : kind == Kind::split ? split_tensor(*this, parts.at(0))
                                            : join_tensors(*this, parts);
  if (!axis_order.empty() && result.dim() != std::ssize(axis_order)) {
    throw InputError("this `transpose` is for {} axes, but the tensor has the shape {}", axis_order.size(),
                     result.sizes().vec());
  }
  result = axis_order.empty() ? result : result.permute(axis_order);
  return flattens ? result.flatten() : result;
}

}  // namespace rtrain
