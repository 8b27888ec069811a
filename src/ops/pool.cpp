#include "ops/pool.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/max_pool2d.h>

#include <algorithm>
#include <limits>

namespace rtrain::ops {
namespace {

constexpr double kLowest = -std::numeric_limits<double>::infinity();

// Runs `pool` on the spread sequences as one channels-last image [1, channels, time, 1].
template <typename Pool>
Sequences pool_over_time(const Sequences& x, const Window& window, double fill, const Pool& pool) {
  const Spread spread(x.layout, window);
  const at::Tensor buffer = spread.scatter(x.values.flatten(1), fill);
  const at::Tensor image = buffer.view({1, buffer.size(0), 1, buffer.size(1)}).permute({0, 3, 1, 2});
  const Sequences y = spread.gather(pool(image).squeeze(3).squeeze(0).t());
  return y.with_values(y.values.unflatten(1, x.values.sizes().slice(1)));
}

const at::Tensor& average_divisors(const Layout& layout, const Window& window) {
  return layout.index(index_name("pool divisors", window), [window](const Layout& inputs) {
    std::vector<int64_t> divisors;
    for (const int64_t length : inputs.lengths()) {
      for (int64_t output = 0; output < window.outputs(length); ++output) {
        const int64_t start = window.start(output, length);
        const int64_t real = std::min(start + window.size, length) - std::max<int64_t>(start, 0);
        divisors.push_back(window.size % 2 == 1 || window.padding != Padding::same ? real : window.size);
      }
    }
    return divisors;
  });
}

}  // namespace

Sequences max_pool(const Sequences& x, const Window& window) {
  return pool_over_time(x, window, kLowest, [&](const at::Tensor& image) {
    return at::max_pool2d(image, {window.size, 1}, {window.stride, 1});
  });
}

Sequences average_pool(const Sequences& x, const Window& window) {
  const Sequences sums = pool_over_time(x, window, 0, [&](const at::Tensor& image) {
    return at::avg_pool2d(image, {window.size, 1}, {window.stride, 1}, 0, false, true, /*divisor_override=*/1);
  });
  std::vector<int64_t> shape(x.values.dim(), 1);
  shape[0] = sums.layout->rows();
  return sums.with_values(sums.values / average_divisors(*x.layout, window).view(shape));
}

at::Tensor max_pool_features(const at::Tensor& x, const Window& window) {
  const int64_t features = x.size(1);
  const int64_t left = window.left(features);
  const int64_t right = window.right(features);
  const at::Tensor padded = left == 0 && right == 0 ? x : at::constant_pad_nd(x, {0, 0, left, right}, kLowest);
  // Each frame is one channels-last image [channels, features, 1].
  const at::Tensor images = padded.unsqueeze(2).permute({0, 3, 1, 2});
  return at::max_pool2d(images, {window.size, 1}, {window.stride, 1}).squeeze(3).transpose(1, 2);
}

}  // namespace rtrain::ops
