#include "stand_in/device/costs.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace rtrain::stand_in {
namespace {

constexpr Cost kFree{.launches = 0};

const std::unordered_map<std::string_view, Cost> kFixedCosts{
    // Views and allocations.
    {"aten::_reshape_alias", kFree},
    {"aten::as_strided", kFree},
    {"aten::empty", kFree},
    {"aten::empty_strided", kFree},
    {"aten::is_set_to", kFree},
    {"aten::resize_", kFree},
    {"aten::set_", kFree},
    {"aten::unfold", kFree},
    {"aten::view", kFree},
    {"aten::view_as_complex", kFree},
    {"aten::view_as_real", kFree},
    // The host needs a value, or the size of a result, or it uploads lengths from pageable memory.
    {"aten::_local_scalar_dense", {.launches = 0, .waits = true}},
    {"aten::_ctc_loss", {.launches = 1, .waits = true}},
    {"aten::_ctc_loss_backward", {.launches = 4, .waits = true}},
    {"aten::_unique2", {.launches = 4, .waits = true}},
    {"aten::bincount", {.launches = 4, .waits = true}},
    {"aten::equal", {.launches = 2, .waits = true}},
    {"aten::masked_select", {.launches = 3, .waits = true}},
    {"aten::nonzero", {.launches = 2, .waits = true}},
    {"aten::unique_consecutive", {.launches = 3, .waits = true}},
    // A copy or a fill, and then the work.
    {"aten::index_add", {.launches = 2}},
    {"aten::index_copy", {.launches = 2}},
    {"aten::max_pool2d_with_indices_backward", {.launches = 2}},
    {"aten::nll_loss_backward", {.launches = 2}},
    {"aten::scatter", {.launches = 2}},
    {"aten::scatter_add", {.launches = 2}},
    // Several passes.
    {"aten::_fft_r2c", {.launches = 2}},
    {"aten::embedding_dense_backward", {.launches = 2}},
    {"aten::masked_scatter_", {.launches = 3}},
    {"aten::multinomial", {.launches = 4}},
    {"aten::native_batch_norm", {.launches = 3}},
    {"aten::native_batch_norm_backward", {.launches = 2}},
    {"aten::native_group_norm", {.launches = 3}},
    {"aten::native_group_norm_backward", {.launches = 4}},
    {"aten::native_layer_norm_backward", {.launches = 2}},
    {"aten::sort", {.launches = 3}},
    {"aten::topk", {.launches = 2}},
};

using Lists = std::vector<std::vector<at::Tensor>>;

Lists tensor_lists_in(const Arguments& call) {
  Lists lists;
  for (size_t i = 0; i < call.values().size(); ++i) {
    const c10::IValue value = call.values()[i];
    if (value.isTensorList() && !value.toTensorList().empty() && call.schema().arguments()[i].name() != "state_steps") {
      lists.push_back(value.toTensorVector());
    }
  }
  return lists;
}

bool suit_one_kernel(const Lists& lists, bool converts) {
  return std::ranges::all_of(lists, [&](const std::vector<at::Tensor>& list) {
    const at::ScalarType type = (converts ? list : lists[0])[0].scalar_type();
    return std::ranges::equal(list, lists[0], [&](const at::Tensor& tensor, const at::Tensor& first) {
      return tensor.scalar_type() == type && tensor.is_non_overlapping_and_dense() && tensor.sizes() == first.sizes() &&
             (tensor.strides() == first.strides() || (tensor.is_contiguous() && first.is_contiguous()));
    });
  });
}

// A kernel's arguments have room for so many tensors and chunks. Lists that do not match take a kernel a tensor.
int64_t multi_tensor_launches(const Arguments& call) {
  constexpr std::array<int64_t, 5> kTensorsByLists{110, 64, 48, 36, 30};
  constexpr int64_t kChunks = 320;
  constexpr int64_t kChunkSize = 65536;
  const std::string_view name = call.schema().name();
  const Lists lists = tensor_lists_in(call);
  if (lists.empty()) {
    return 0;
  }
  const int64_t tensors = std::ssize(lists[0]);
  if (name.starts_with("aten::_foreach") && !suit_one_kernel(lists, name == "aten::_foreach_copy_")) {
    return tensors;
  }
  int64_t chunks = 0;
  for (const at::Tensor& tensor : lists[0]) {
    chunks += (tensor.numel() + kChunkSize - 1) / kChunkSize;
  }
  const bool reduces = name == "aten::_foreach_norm";
  const size_t depth = lists.size() + (reduces ? 0 : call.schema().returns().size());
  const int64_t room = kTensorsByLists.at(std::min(depth, kTensorsByLists.size()) - 1);
  return std::max((tensors + room - 1) / room, (chunks + kChunks - 1) / kChunks) + (reduces ? 2 : 0);
}

// Each mask among the indices becomes a call of nonzero.
Cost indexing_cost(const Arguments& call) {
  const bool masked = std::ranges::any_of(call["indices"].toOptionalTensorVector(), [](const auto& index) {
    return index && index->defined() && index->scalar_type() == at::kBool;
  });
  const bool sorts = call.schema().name() == "aten::_index_put_impl_" && call["accumulate"].toBool();
  return {.launches = 1 + (masked ? 2 : 0) + (sorts ? 8 : 0), .waits = masked};
}

// cuBLASLt adds a bias vector by itself. Anything else is first copied into the result.
int64_t addmm_launches(const Arguments& call) {
  const bool is_bias = call.tensor("self").dim() == 1 && call["beta"].toScalar().equal(1);
  return is_bias || call["beta"].toScalar().equal(0) ? 1 : 2;
}

}  // namespace

Cost cost_of(const Arguments& call) {
  const std::string_view name = call.schema().name();
  if (const auto fixed = kFixedCosts.find(name); fixed != kFixedCosts.end()) {
    return fixed->second;
  }
  if (name.starts_with("aten::_foreach") || name.starts_with("aten::_amp_foreach") ||
      name.starts_with("aten::_fused_adam") || name.starts_with("aten::_fused_sgd")) {
    return {.launches = multi_tensor_launches(call)};
  }
  if (name == "aten::index" || name == "aten::_index_put_impl_") {
    return indexing_cost(call);
  }
  if (name == "aten::addmm") {
    return {.launches = addmm_launches(call)};
  }
  if (name == "aten::convolution") {
    return {.launches = call.tensor("bias").defined() ? 2 : 1};
  }
  if (name == "aten::convolution_backward") {
    return {.launches = std::ranges::count(call["output_mask"].toBoolList().vec(), true)};
  }
  if (name == "aten::repeat_interleave") {
    return {.launches = 2, .waits = call["output_size"].isNone()};
  }
  return {};
}

bool is_never_deterministic(const Arguments& call) {
  constexpr std::array kAddAtomically{"aten::_ctc_loss_backward",           "aten::_adaptive_avg_pool2d_backward",
                                      "aten::adaptive_max_pool2d_backward", "aten::avg_pool3d_backward",
                                      "aten::nll_loss2d_forward",           "aten::put_",
                                      "aten::reflection_pad1d_backward",    "aten::upsample_linear1d_backward"};
  return std::ranges::count(kAddAtomically, call.schema().name()) > 0;
}

}  // namespace rtrain::stand_in
