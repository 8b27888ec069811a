#include <ATen/ops/_efficient_attention_backward.h>
#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "ops/attention_method.h"
#include "ops/attention_task.h"
#include "ops/cuda_path.h"
#include "ops/paths.h"

// LibTorch's attention on packed sequences, which writes no scores to memory: flash attention for the 16-bit types, and
// its "efficient" kernel for float32. Both read q, k and v in place. Under LibTorch's deterministic flag their backward
// passes repeat bit for bit. Flash attention draws its dropout from the device's generator.
namespace rtrain::ops {
namespace {

std::atomic<bool> flash_attention_enabled = true;

// q, k and v, each [rows, heads, d].
using FlashInputs = std::array<at::Tensor, 3>;

std::array<Heads*, 3> each_of(Qkv& qkv) { return {&qkv.q, &qkv.k, &qkv.v}; }

kernels::HeadRows head_rows_of(const at::Tensor& x) { return {first_element(x), x.stride(0), x.stride(1)}; }

at::Tensor view_of_heads(const Heads& x, int64_t head_dim) {
  return x.projection.unflatten(1, {-1, x.parts, head_dim}).select(2, x.part);
}

const at::Tensor& int32_offsets(const Layout& layout) {
  return layout.index("int32 offsets", &Layout::offsets, at::kInt);
}

// For a single query each, flash attention reorders grouped heads in a way that its backward pass does not know.
int64_t flash_query_limit(const Layout& queries) { return std::max<int64_t>(queries.max_length(), 2); }

// Flash attention calls an unlimited side -1.
int64_t flash_window_side(int64_t side, const Layout& keys) { return side < keys.max_length() ? side : -1; }

// Turns q and k of the job as it moves them; v is only moved.
kernels::RotationTask rotation_task_of(const AttentionJob& job, float direction) {
  kernels::RotationTask task = {.head_dim = job.settings.head_dim, .direction = direction};
  if (job.settings.rotary) {
    task.rotation = job.settings.rotary->rotation(job.queries.max_length(), job.queries.device());
    task.positions = job.queries.positions().const_data_ptr<int64_t>();
  }
  return task;
}

FlashInputs flash_inputs(const AttentionJob& job) {
  const int64_t size = job.settings.head_dim;
  FlashInputs inputs = {view_of_heads(job.qkv.q, size), view_of_heads(job.qkv.k, size), view_of_heads(job.qkv.v, size)};
  if (job.settings.rotary) {
    kernels::RotationTask task = rotation_task_of(job, 1);
    for (size_t i = 0; i < 2; ++i) {
      const at::Tensor from = std::exchange(inputs[i], inputs[i].new_empty(inputs[i].sizes()));
      task.parts[i] = {head_rows_of(from), head_rows_of(inputs[i]), from.size(0), from.size(1), true};
    }
    launch(task, job.queries.device());
  }
  return inputs;
}

// LibTorch gives each gradient a tensor of its own. One launch turns them back and joins those of a fused projection.
void hand_over_gradients(const AttentionJob& job, const FlashInputs& gradients, Qkv& targets) {
  kernels::RotationTask task = rotation_task_of(job, -1);
  size_t moved = 0;
  for (size_t i = 0; i < gradients.size(); ++i) {
    const at::Tensor& from = gradients[i];
    Heads& target = *each_of(targets)[i];
    const bool turns = job.settings.rotary && i < 2;
    if (target.parts == 1 && !turns) {
      target.projection = from.flatten(1);
    } else {
      task.parts[moved++] = {head_rows_of(from), head_rows(target, task.head_dim), from.size(0), from.size(1), turns};
    }
  }
  if (moved > 0) {
    launch(task, job.queries.device());
  }
}

// The efficient kernel calls the causal mask type 1.
int64_t efficient_mask_type(const Attention& settings) { return settings.window.is_causal() ? 1 : 0; }

// It keeps the inputs as they were turned, the result, the log-sums and two tensors of random state.
Tensors flash_attention_forward(const AttentionJob& job, bool trains) {
  const auto& [qkv, queries, keys, settings] = job;
  const auto [q, k, v] = flash_inputs(job);
  if (q.scalar_type() == at::kFloat) {
    // This kernel wants a batch of one.
    const auto [result, log_sums, seed, offset, longest_query, longest_key] = at::_efficient_attention_forward(
        q.unsqueeze(0), k.unsqueeze(0), v.unsqueeze(0), {}, int32_offsets(queries), int32_offsets(keys),
        queries.max_length(), keys.max_length(), 0, efficient_mask_type(settings), trains, settings.score_scale());
    return {result.view({queries.rows(), -1}), q, k, v, result, log_sums, seed, offset};
  }
  const auto [result, log_sums, random_state, unused, no_mask] = at::_flash_attention_forward(
      q, k, v, int32_offsets(queries), int32_offsets(keys), flash_query_limit(queries), keys.max_length(),
      settings.dropout.rate, settings.window.is_causal() && settings.window.left == AttentionWindow::kUnlimited,
      /*return_debug_mask=*/false, settings.score_scale(), flash_window_side(settings.window.left, keys),
      flash_window_side(settings.window.right, keys));
  return {result.flatten(1), q, k, v, result, log_sums, random_state, unused};
}

void flash_attention_backward(const AttentionJob& job, const at::Tensor& gradient, std::span<const at::Tensor> kept,
                              AttentionGradients& found) {
  const auto& [qkv, queries, keys, settings] = job;
  const auto [q, k, v, result, log_sums, seed, offset] = unpack<7>({kept.begin(), kept.end()});
  if (q.scalar_type() == at::kFloat) {
    const auto [of_q, of_k, of_v, no_bias] = at::_efficient_attention_backward(
        gradient.view(result.sizes()), q.unsqueeze(0), k.unsqueeze(0), v.unsqueeze(0), {}, result,
        int32_offsets(queries), int32_offsets(keys), queries.max_length(), keys.max_length(), log_sums, 0, seed, offset,
        efficient_mask_type(settings), /*bias_requires_grad=*/false, settings.score_scale());
    hand_over_gradients(job, {of_q.squeeze(0), of_k.squeeze(0), of_v.squeeze(0)}, found.qkv);
    return;
  }
  const auto [of_q, of_k, of_v] = at::_flash_attention_backward(
      gradient.view(result.sizes()), q, k, v, result, log_sums, int32_offsets(queries), int32_offsets(keys),
      flash_query_limit(queries), keys.max_length(), settings.dropout.rate,
      settings.window.is_causal() && settings.window.left == AttentionWindow::kUnlimited, seed, offset,
      settings.score_scale(), flash_window_side(settings.window.left, keys),
      flash_window_side(settings.window.right, keys));
  hand_over_gradients(job, {of_q, of_k, of_v}, found.qkv);
}

bool suits_efficient_kernel(const AttentionJob& job) {
  const Attention& settings = job.settings;
  // A filled layout has no empty sequence, whatever its lengths become.
  const auto is_plain = [](const Layout& layout) {
    return layout.max_length() <= layout.rows() && std::ranges::count(layout.lengths(), 0) == 0;
  };
  const bool has_mask_type = settings.window.is_unlimited() ||
                             (settings.window.is_causal() && settings.window.left == AttentionWindow::kUnlimited);
  // In float32, dropout takes the keyed masks of tiled attention, so that a run can be compared with the CPU's.
  return settings.dropout.rate == 0 && settings.kv_heads == settings.heads && has_mask_type && is_plain(job.queries) &&
         is_plain(job.keys);
}

bool suits_flash_attention(const AttentionJob& job) {
  // Beyond this size the backward pass runs only on some GPUs.
  constexpr int64_t kLargestHead = 192;
  // Each sequence takes one index of a grid's second or third dimension.
  constexpr int64_t kMostSequences = 65535;
  const auto& [qkv, queries, keys, settings] = job;
  const auto is_aligned = [](const Heads& x) {
    return x.projection.storage_offset() * x.projection.element_size() % 16 == 0;
  };
  return !settings.has_position_scores() && settings.window.chunk_size == 1 && !settings.dropout.shared_by_rows &&
         settings.head_dim % 8 == 0 && settings.head_dim <= kLargestHead && queries.size() <= kMostSequences &&
         is_aligned(qkv.q) && is_aligned(qkv.k) && is_aligned(qkv.v) &&
         (qkv.q.projection.scalar_type() != at::kFloat || suits_efficient_kernel(job));
}

// Causal self-attention with rotary positions, and cross-attention. The 16-bit types also get a window, grouped heads
// and empty sequences.
std::vector<at::Tensor> flash_attention_trial(const at::TensorOptions& options) {
  const bool is_flash = options.dtype() != at::kFloat;
  const LayoutPtr queries = Layout::make({is_flash ? 0 : 1, 9, 3}, options.device());
  const LayoutPtr keys = Layout::make({2, 5, is_flash ? 0 : 1}, options.device());
  Attention self = {.heads = 2, .kv_heads = 2, .head_dim = 16, .scale = 0.75};
  Attention cross = self;
  self.window = {.left = is_flash ? 4 : AttentionWindow::kUnlimited, .right = 0};
  self.rotary = Rotary{.pairs = 4};
  cross.kv_heads = is_flash ? 1 : 2;

  const at::Tensor qkv = trial_input({queries->rows(), 96}, options, 1).requires_grad_();
  const at::Tensor kv = trial_input({keys->rows(), cross.kv_heads * 32}, options, 2).requires_grad_();
  const at::Tensor attended = attention(Qkv::fused(qkv), queries, queries, self);
  std::vector<at::Tensor> results =
      with_gradients(attention(Qkv::with_fused_kv(attended, kv), queries, keys, cross), {qkv, kv});
  results.push_back(attended.detach());
  return results;
}

const CudaPath kFlashAttentionPath("flash attention", &flash_attention_trial);

}  // namespace

void use_variable_length_attention(bool enabled) { flash_attention_enabled = enabled; }

const AttentionMethod* flash_attention_for(const AttentionJob& job) {
  static constexpr AttentionMethod kMethod = {&flash_attention_forward, &flash_attention_backward};
  return flash_attention_enabled && suits_flash_attention(job) && kFlashAttentionPath.takes(job.qkv.q.projection)
             ? &kMethod
             : nullptr;
}

}  // namespace rtrain::ops
