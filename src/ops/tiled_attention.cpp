#include <ATen/TensorOperators.h>
#include <ATen/ops/bmm.h>

#include <algorithm>

#include "ops/attention_method.h"
#include "ops/attention_plan.h"
#include "ops/attention_task.h"
#include "ops/cuda_path.h"
#include "ops/paths.h"

// Attention with every option on a GPU. For each tile, one kernel pads the heads, cuBLAS multiplies them, one kernel
// makes the weights, and one packs the result. The scale goes into the keys and the position table.
namespace rtrain::ops {
namespace {

using kernels::PaddedHeads;

// Where the backward pass of all tiles writes.
struct TileTargets {
  kernels::AttentionRows rows;
  // Whether the tiles add to the gradients of k and v, and to that of the position table.
  bool adds_keys = false;
  bool adds_table = false;
};

// The work on one tile. In shapes, N is the number of heads times that of sequences, Q the number of queries, and K, R
// and D are the padded numbers of keys, distances and features.
class TileWork {
 public:
  TileWork(const AttentionJob& job, const kernels::AttentionTask& task, const AttentionTile& tile)
      : job_(job),
        task_(task),
        tile_(tile),
        padding_{tile, task.heads, task.head_dim, task.rotation},
        batch_(task.heads * tile.sequences) {}

  // Gives the weights before dropout, [N, Q, K].
  at::Tensor forward(const at::Tensor& result) {
    pad({});
    at::Tensor dropped = task_.mask.is_identity() ? at::Tensor() : new_scores(tile_.padded_keys());
    at::Tensor weights = find_weights(dropped);
    const at::Tensor attended = (dropped.defined() ? dropped : weights).bmm(v_);
    kernels::PackHeadsTask pack{padding_};
    pack.parts[0] = query_part(head_rows({result}, task_.head_dim), attended);
    launch(pack, result.device());
    return weights;
  }

  // Undefined weights are computed again.
  void backward(const at::Tensor& gradient, at::Tensor weights, const TileTargets& targets, AttentionGradients& found) {
    pad(gradient);
    if (!weights.defined()) {
      weights = find_weights({});
    }
    const at::Tensor of_scores = result_gradient_.bmm(v_.mT());
    const at::Tensor dropped = task_.mask.is_identity() ? at::Tensor() : new_scores(tile_.padded_keys());
    const at::Tensor by_distance =
        job_.settings.has_position_scores() ? new_scores(tile_.padded_distances()) : at::Tensor();
    launch(kernels::AttentionWeightsBackwardTask{task_, tile_, values_of(weights), values_of(of_scores),
                                                 values_of(by_distance), values_of(dropped)},
           gradient.device());

    const at::Tensor of_v = (dropped.defined() ? dropped : weights).mT().bmm(result_gradient_);
    const at::Tensor of_k = of_scores.mT().bmm(content_q_);
    // The queries get one gradient from the keys, and another from the position table.
    const at::Tensor of_q = of_k.new_empty({table_.defined() ? 2 : 1, batch_, tile_.queries, of_k.size(2)});
    at::Tensor from_keys = of_q[0];
    at::bmm_out(from_keys, of_scores, k_);

    kernels::PackHeadsTask pack{padding_};
    pack.parts = {query_part(targets.rows.q, of_q), key_part(targets.rows.k, of_k), value_part(targets.rows.v, of_v)};
    pack.parts[0].turns = true;
    pack.parts[0].copies = of_q.size(0);
    pack.parts[1].adds = pack.parts[2].adds = targets.adds_keys;
    at::Tensor of_table;
    if (table_.defined()) {
      at::Tensor from_table = by_head(of_q[1]);
      at::bmm_out(from_table, by_head(by_distance), table_);
      of_table = by_head(by_distance).mT().bmm(by_head(position_q_));
      pack.parts[3] = table_part(found.relative.table, of_table);
      pack.parts[3].adds = targets.adds_table;
    }
    launch(pack, gradient.device());
    add_bias_gradients(of_q, by_distance, found);
  }

 private:
  at::Tensor new_scores(int64_t columns) const {
    return job_.qkv.q.projection.new_empty({batch_, tile_.queries, columns});
  }
  at::Tensor new_heads(int64_t batch, int64_t length) const {
    return job_.qkv.q.projection.new_empty({batch, length, padding_.padded_head_dim()});
  }
  // From [N, Q, columns] to [heads, sequences * Q, columns]: all sequences share the position table.
  at::Tensor by_head(const at::Tensor& x) const { return x.view({task_.heads, -1, x.size(2)}); }

  PaddedHeads query_part(const kernels::HeadRows& packed, const at::Tensor& padded) const {
    return {.packed = packed,
            .padded = values_of(padded),
            .offsets = task_.query_offsets,
            .first = tile_.first_query,
            .length = tile_.queries};
  }
  PaddedHeads value_part(const kernels::HeadRows& packed, const at::Tensor& padded) const {
    return {.packed = packed,
            .padded = values_of(padded),
            .offsets = task_.key_offsets,
            .first = tile_.first_key,
            .length = tile_.padded_keys(),
            .group_size = task_.group_size()};
  }
  PaddedHeads key_part(const kernels::HeadRows& packed, const at::Tensor& padded) const {
    PaddedHeads part = value_part(packed, padded);
    part.scale = task_.scale;
    part.turns = true;
    return part;
  }
  PaddedHeads table_part(const at::Tensor& table, const at::Tensor& padded) const {
    return {.packed = head_rows({table}, task_.head_dim),
            .padded = values_of(padded),
            .rows = table.size(0),
            .first = table.size(0) / 2 + tile_.first_distance(),
            .length = tile_.padded_distances(),
            .group_size = task_.heads * task_.head_dim / table.size(1),
            .scale = task_.scale};
  }

  // The inputs, and the result's gradient unless it is undefined.
  void pad(const at::Tensor& gradient) {
    const kernels::AttentionRows rows = attention_rows(job_.qkv, gradient, task_.head_dim);
    const auto biased_queries = [&](at::Tensor& padded, const kernels::Matrix& bias) {
      padded = new_heads(batch_, tile_.queries);
      PaddedHeads part = query_part(rows.q, padded);
      part.turns = true;
      part.bias = bias;
      return part;
    };
    k_ = new_heads(batch_, tile_.padded_keys());
    v_ = new_heads(batch_, tile_.padded_keys());
    kernels::PadHeadsTask task{padding_};
    task.parts = {biased_queries(content_q_, task_.bias_u), key_part(rows.k, k_), value_part(rows.v, v_)};
    size_t parts = 3;
    at::Tensor table = job_.settings.relative.table;
    if (table.defined()) {
      table = table.to(k_.scalar_type());
      table_ = new_heads(task_.heads, tile_.padded_distances());
      task.parts[parts++] = table_part(table, table_);
      task.parts[parts++] = biased_queries(position_q_, task_.bias_v);
    }
    if (gradient.defined()) {
      result_gradient_ = new_heads(batch_, tile_.queries);
      task.parts[parts] = query_part(rows.result, result_gradient_);
    }
    launch(task, k_.device());
  }

  // Also writes those after dropout, unless `dropped` is undefined.
  at::Tensor find_weights(const at::Tensor& dropped) const {
    at::Tensor weights = content_q_.bmm(k_.mT());
    const at::Tensor by_distance = table_.defined() ? by_head(position_q_).bmm(table_.mT()) : at::Tensor();
    launch(kernels::AttentionWeightsTask{task_, tile_, values_of(weights), values_of(by_distance), values_of(dropped)},
           weights.device());
    return weights;
  }

  void add_bias_gradients(const at::Tensor& of_q, const at::Tensor& by_distance, AttentionGradients& found) const {
    if (task_.bias_u) {
      const at::Tensor sums =
          of_q.view({2, task_.heads, -1, of_q.size(3)}).sum(2, false, at::kFloat).narrow(2, 0, task_.head_dim);
      const auto add = [](at::Tensor& total, const at::Tensor& part) {
        total = total.defined() ? total + part : part.contiguous();
      };
      add(found.relative.bias_u, sums[0]);
      add(found.relative.bias_v, sums[1]);
    }
    if (task_.distance_bias) {
      const int64_t distances = tile_.queries + tile_.keys - 1;
      found.distance_bias.narrow(1, task_.distance_bias.columns / 2 + tile_.first_distance(), distances)
          .add_(by_head(by_distance).sum(1, false, at::kFloat).narrow(1, 0, distances));
    }
  }

  const AttentionJob& job_;
  const kernels::AttentionTask& task_;
  AttentionTile tile_;
  kernels::HeadPadding padding_;
  int64_t batch_;
  // [N, Q, D]. The two kinds of queries differ in their bias.
  at::Tensor content_q_, position_q_, result_gradient_;
  // [N, K, D]
  at::Tensor k_, v_;
  // [heads, R, D], or undefined.
  at::Tensor table_;
};

AttentionPlan plan_on_device(const AttentionJob& job) {
  AttentionPlan plan = plan_attention(job.queries, job.keys, job.settings, job.qkv.q.projection.element_size());
  if (!plan.order.empty()) {
    const int64_t* order = job.keys.index("longest first", &longest_first).const_data_ptr<int64_t>();
    for (AttentionTile& tile : plan.tiles) {
      tile.order = order;
    }
  }
  return plan;
}

// It keeps the weights of each tile if they all fit at once.
Tensors tiled_attention_forward(const AttentionJob& job, bool trains) {
  const AttentionPlan plan = plan_on_device(job);
  const kernels::AttentionTask task = attention_task(job.settings, job.queries, job.keys);
  Tensors outputs = {job.new_result()};
  for (const AttentionTile& tile : plan.tiles) {
    at::Tensor weights = TileWork(job, task, tile).forward(outputs[0]);
    if (trains && plan.fits_at_once) {
      outputs.push_back(std::move(weights));
    }
  }
  return outputs;
}

void tiled_attention_backward(const AttentionJob& job, const at::Tensor& gradient, std::span<const at::Tensor> kept,
                              AttentionGradients& found) {
  const Attention& settings = job.settings;
  const AttentionPlan plan = plan_on_device(job);
  const kernels::AttentionTask task = attention_task(settings, job.queries, job.keys);
  const kernels::AttentionRows rows = attention_rows(found.qkv, {}, settings.head_dim);
  TileTargets targets{rows, plan.splits_sequences};
  // What several tiles add to is float32.
  at::Tensor key_sums;
  if (targets.adds_keys) {
    key_sums = gradient.new_zeros({job.keys.rows(), settings.kv_heads * 2 * settings.head_dim}, at::kFloat);
    targets.rows.k = head_rows({key_sums, 0, 2}, settings.head_dim);
    targets.rows.v = head_rows({key_sums, 1, 2}, settings.head_dim);
  }
  if (const at::Tensor& table = settings.relative.table; table.defined()) {
    targets.adds_table = plan.tiles.size() > 1 || table.size(0) >= 2 * job.keys.max_length();
    found.relative.table =
        targets.adds_table ? table.new_zeros(table.sizes(), at::kFloat) : table.new_empty(table.sizes());
  }
  if (const at::Tensor& bias = settings.distance_bias; bias.defined()) {
    found.distance_bias = bias.new_zeros(bias.sizes(), at::kFloat);
  }

  for (size_t i = 0; i < plan.tiles.size(); ++i) {
    TileWork(job, task, plan.tiles[i]).backward(gradient, kept.empty() ? at::Tensor() : kept[i], targets, found);
  }
  if (targets.adds_keys) {
    kernels::RotationTask copy = {.head_dim = settings.head_dim};
    copy.parts[0] = {targets.rows.k, rows.k, job.keys.rows(), settings.kv_heads};
    copy.parts[1] = {targets.rows.v, rows.v, job.keys.rows(), settings.kv_heads};
    launch(copy, gradient.device());
  }
}

// Every option at once, with one sequence in two blocks and two others in one tile.
std::vector<at::Tensor> tiled_attention_trial(const at::TensorOptions& options) {
  const LayoutPtr layout = Layout::make({3, 11, 0, 2}, options.device());
  uint64_t seed = 0;
  const auto input = [&](at::IntArrayRef sizes) { return trial_input(sizes, options, ++seed).requires_grad_(); };
  const Tensors inputs = {input({16, 16}), input({16, 16}), input({2, 21}),
                          input({21, 16}), input({2, 8}),   input({2, 8})};
  const Attention settings = {.heads = 2,
                              .kv_heads = 1,
                              .head_dim = 8,
                              .dropout = {.rate = 0.25, .key = 1},
                              .most_scores = 140,
                              .window = {.left = 4, .right = 1, .chunk_size = 2},
                              .rotary = Rotary{.pairs = 2},
                              .distance_bias = inputs[2],
                              .relative = {inputs[3], inputs[4], inputs[5]}};
  return with_gradients(attention(Qkv::with_fused_kv(inputs[0], inputs[1]), layout, layout, settings), inputs);
}

const CudaPath kTiledAttentionPath("tiled attention", &tiled_attention_trial);

}  // namespace

const AttentionMethod* tiled_attention_for(const AttentionJob& job) {
  static constexpr AttentionMethod kMethod = {&tiled_attention_forward, &tiled_attention_backward};
  return kTiledAttentionPath.takes(job.qkv.q.projection) ? &kMethod : nullptr;
}

}  // namespace rtrain::ops
