// Flash attention and the "efficient" attention on packed sequences, by their formulas. They refuse what the real ones
// refuse, or would get wrong. scaled_dot_product_attention needs no stand-in: it falls apart into other operators.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/zeros.h>

#include <array>
#include <cmath>
#include <limits>

#include "stand_in/device/cuda_only.h"
#include "stand_in/device/runtime.h"

namespace rtrain::stand_in {
namespace {

struct PackedAttention {
  // [rows, heads, d]
  at::Tensor q, k, v;
  at::Tensor query_offsets, key_offsets;
  int64_t longest_query = 0;
  int64_t longest_key = 0;
  double scale = 1;
  // How many keys a query sees before and after its own. -1 is all.
  int64_t left = -1;
  int64_t right = -1;
  double dropout = 0;
  int64_t seed = 0;

  int64_t sequences() const { return query_offsets.numel() - 1; }

  // The rows of one sequence, as [heads, length, d].
  static at::Tensor rows_of(const at::Tensor& x, const at::Tensor& offsets, int64_t sequence) {
    const int32_t* starts = offsets.const_data_ptr<int32_t>();
    return x.slice(0, starts[sequence], starts[sequence + 1]).transpose(0, 1);
  }
  at::Tensor of_queries(const at::Tensor& x, int64_t sequence) const {
    return rows_of(x, query_offsets, sequence).to(at::kFloat);
  }
  at::Tensor of_keys(const at::Tensor& x, int64_t sequence) const {
    return rows_of(x, key_offsets, sequence).to(at::kFloat).repeat_interleave(q.size(1) / k.size(1), 0);
  }

  void check(bool takes_empty_sequences) const {
    for (const at::Tensor& x : {q, k, v}) {
      TORCH_CHECK(x.dim() == 3 && x.scalar_type() == q.scalar_type() && x.size(2) == q.size(2),
                  "query, key and value must have the same type and head size");
      TORCH_CHECK(x.stride(2) == 1, "Input tensor must have contiguous last dimension");
      for (const int64_t elements : {x.storage_offset(), x.stride(0), x.stride(1)}) {
        TORCH_CHECK(elements * x.element_size() % 16 == 0, "CUDA error: misaligned address");
      }
    }
    TORCH_CHECK(k.sizes() == v.sizes() && q.size(1) % k.size(1) == 0, "the heads of keys must divide those of queries");
    TORCH_CHECK(query_offsets.sizes() == key_offsets.sizes() && sequences() > 0 && sequences() <= 65535,
                "the batch size must be from 1 to 65535");
    const auto check_offsets = [&](const at::Tensor& offsets, int64_t rows, int64_t longest) {
      TORCH_CHECK(offsets.scalar_type() == at::kInt && offsets.is_contiguous(), "cu_seqlens must be contiguous int32");
      const at::Tensor lengths = offsets.diff();
      TORCH_CHECK(offsets[0].item<int64_t>() == 0 && offsets[-1].item<int64_t>() == rows &&
                      lengths.max().item<int64_t>() <= longest &&
                      lengths.min().item<int64_t>() >= (takes_empty_sequences ? 0 : 1),
                  "the kernel would leave rows unwritten");
    };
    check_offsets(query_offsets, q.size(0), longest_query);
    check_offsets(key_offsets, k.size(0), longest_key);
    // The two real kernels line up unequal lengths differently.
    TORCH_CHECK((left < 0 && right < 0) || query_offsets.equal(key_offsets), "a mask needs equal lengths");
  }

  // The weights before dropout, and the factors of dropout.
  std::array<at::Tensor, 2> weights(int64_t sequence) const {
    at::Tensor scores = of_queries(q, sequence).matmul(of_keys(k, sequence).mT()) * scale;
    const at::Tensor distances = at::arange(scores.size(2)) - at::arange(scores.size(1)).unsqueeze(1);
    if (left >= 0) {
      scores.masked_fill_(distances < -left, -std::numeric_limits<double>::infinity());
    }
    if (right >= 0) {
      scores.masked_fill_(distances > right, -std::numeric_limits<double>::infinity());
    }
    const at::Tensor draws = at::rand(scores.sizes(), at::detail::createCPUGenerator(seed + sequence));
    return {scores.softmax(2), (draws >= dropout) / (1 - dropout)};
  }

  at::Tensor forward() const {
    at::Tensor result = q.new_empty(q.sizes());
    for (int64_t i = 0; i < sequences(); ++i) {
      const auto [undropped, factors] = weights(i);
      rows_of(result, query_offsets, i).copy_((undropped * factors).matmul(of_keys(v, i)));
    }
    return result;
  }

  // As the real kernels do, it relies on the result of the forward pass.
  std::array<at::Tensor, 3> backward(const at::Tensor& gradient, const at::Tensor& result) const {
    TORCH_CHECK(gradient.sizes() == q.sizes() && result.sizes() == q.sizes() && gradient.dtype() == q.dtype(),
                "out and its gradient must be like the query");
    std::array gradients = {q.new_empty(q.sizes()), k.new_empty(k.sizes()), v.new_empty(v.sizes())};
    for (int64_t i = 0; i < sequences(); ++i) {
      const auto [undropped, factors] = weights(i);
      const at::Tensor of_result = of_queries(gradient, i);
      const at::Tensor means = (of_result * of_queries(result, i)).sum(2, true);
      const at::Tensor of_products = undropped * (of_result.matmul(of_keys(v, i).mT()) * factors - means) * scale;
      const auto of_groups = [&](const at::Tensor& x) {
        return x.unflatten(0, {k.size(1), q.size(1) / k.size(1)}).sum(1);
      };
      rows_of(gradients[0], query_offsets, i).copy_(of_products.matmul(of_keys(k, i)));
      rows_of(gradients[1], key_offsets, i).copy_(of_groups(of_products.mT().matmul(of_queries(q, i))));
      rows_of(gradients[2], key_offsets, i).copy_(of_groups((undropped * factors).mT().matmul(of_result)));
    }
    return gradients;
  }
};

double attention_scale(const Arguments& call) {
  return call["scale"].toOptional<double>().value_or(1 / std::sqrt(call.tensor("query").size(-1)));
}

PackedAttention flash_call(const Arguments& call) {
  const auto side = [&](std::string_view name) { return call[name].isNone() ? -1 : call[name].toInt(); };
  PackedAttention attention = {call.tensor("query"),        call.tensor("key"),
                               call.tensor("value"),        call.tensor("cum_seq_q"),
                               call.tensor("cum_seq_k"),    call["max_q"].toInt(),
                               call["max_k"].toInt(),       attention_scale(call),
                               side("window_size_left"),    call["is_causal"].toBool() ? 0 : side("window_size_right"),
                               call["dropout_p"].toDouble()};
  const at::Tensor& q = attention.q;
  TORCH_CHECK(attention.query_offsets.defined(), "the stand-in has flash attention only for packed sequences");
  TORCH_CHECK(at::isReducedFloatingType(q.scalar_type()), "FlashAttention only support fp16 and bf16 data type");
  TORCH_CHECK(q.size(-1) % 8 == 0 && q.size(-1) <= 256, "the head size must be a multiple of 8, and at most 256");
  attention.check(/*takes_empty_sequences=*/true);
  TORCH_CHECK(
      attention.longest_query > 1 || q.size(1) == attention.k.size(1),
      "single queries of grouped heads are reordered, which fits neither empty sequences nor the backward pass");
  return attention;
}

Results flash_forward(const Arguments& call) {
  PackedAttention attention = flash_call(call);
  if (attention.dropout > 0) {
    attention.seed = at::randint(1 << 30, {1}, device_generator(), at::kLong).item<int64_t>();
  }
  const at::Tensor& q = attention.q;
  return {attention.forward(), at::zeros({q.size(1), q.size(0)}), at::full({2}, attention.seed, at::kLong),
          at::zeros({}, at::kLong), q.new_empty({0})};
}

Results flash_backward(const Arguments& call) {
  PackedAttention attention = flash_call(call);
  const at::Tensor& q = attention.q;
  TORCH_CHECK(q.size(2) <= 192, "the backward pass for larger heads requires A100/A800 or H100/H800");
  TORCH_CHECK(call.tensor("logsumexp").sizes() == at::IntArrayRef({q.size(1), q.size(0)}), "wrong logsumexp");
  attention.seed = call.tensor("rng_state")[0].item<int64_t>();
  const auto [of_q, of_k, of_v] = attention.backward(call.tensor("grad_out"), call.tensor("out"));
  return {of_q, of_k, of_v};
}

PackedAttention efficient_call(const Arguments& call) {
  TORCH_CHECK(call.tensor("cu_seqlens_q").defined() && !call.tensor("bias").defined(),
              "the stand-in has efficient attention only for packed sequences, which take no bias");
  TORCH_CHECK(call.tensor("query").dim() == 4 && call.tensor("query").size(0) == 1,
              "cu_seqlen only supports batch_size=1");
  TORCH_CHECK(call["dropout_p"].toDouble() == 0, "on packed sequences it draws other masks backward than forward");
  PackedAttention attention = {call.tensor("query")[0],      call.tensor("key")[0],       call.tensor("value")[0],
                               call.tensor("cu_seqlens_q"),  call.tensor("cu_seqlens_k"), call["max_seqlen_q"].toInt(),
                               call["max_seqlen_k"].toInt(), attention_scale(call)};
  attention.right = call["custom_mask_type"].toInt() == 0 ? -1 : 0;
  TORCH_CHECK(attention.q.size(1) == attention.k.size(1), "query and key must have the same number of heads");
  attention.check(/*takes_empty_sequences=*/false);
  return attention;
}

Results efficient_forward(const Arguments& call) {
  const PackedAttention attention = efficient_call(call);
  const int64_t log_sums = call["compute_log_sumexp"].toBool() ? attention.longest_query : 0;
  return {attention.forward().unsqueeze(0), at::zeros({attention.sequences(), attention.q.size(1), log_sums}),
          at::zeros({}, at::kLong),         at::zeros({}, at::kLong),
          attention.longest_query,          attention.longest_key};
}

Results efficient_backward(const Arguments& call) {
  const PackedAttention attention = efficient_call(call);
  TORCH_CHECK(attention.longest_query <= attention.q.size(0) && attention.longest_key <= attention.k.size(0),
              "Invalid max_seqlen");
  TORCH_CHECK(call.tensor("logsumexp").numel() > 0, "the forward pass did not compute logsumexp");
  const auto [of_q, of_k, of_v] = attention.backward(call.tensor("grad_out_")[0], call.tensor("out")[0]);
  return {of_q.unsqueeze(0), of_k.unsqueeze(0), of_v.unsqueeze(0), at::Tensor()};
}

const CudaOnly kFlashForward("aten::_flash_attention_forward", &flash_forward);
// One kernel prepares, one finds the gradients, and one rounds those of the queries.
const CudaOnly kFlashBackward("aten::_flash_attention_backward", &flash_backward, {.launches = 3});
const CudaOnly kEfficientForward("aten::_efficient_attention_forward", &efficient_forward);
// In float32, a product, a sum and a copy come before the kernel.
const CudaOnly kEfficientBackward("aten::_efficient_attention_backward", &efficient_backward, {.launches = 4});

}  // namespace
}  // namespace rtrain::stand_in
