#include "kernels/cpu/adam.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"

namespace rtrain::kernels {
namespace {

constexpr int64_t kPiecesPerTask = 4;

struct Piece {
  size_t array;
  int64_t begin;
  int64_t size;
};

void add_pieces(size_t array, int64_t size, std::vector<Piece>& pieces) {
  for (int64_t begin = 0; begin < size; begin += kArrayPiece) {
    pieces.push_back({array, begin, std::min(kArrayPiece, size - begin)});
  }
}

void update_piece(const AdamParameter& parameter, const Piece& piece, const AdamRule& rule, double divisor) {
  const double step = *parameter.step;
  const auto step_size = static_cast<float>(rule.rate / (1 - std::pow(rule.beta1, step)));
  const auto correction = static_cast<float>(1 / std::sqrt(1 - std::pow(rule.beta2, step)));
  const auto first_rate = static_cast<float>(1 - rule.beta1);
  const auto second_rate = static_cast<float>(1 - rule.beta2);
  const auto beta2 = static_cast<float>(rule.beta2);
  const auto eps = static_cast<float>(rule.eps);
  const auto gradient_factor = static_cast<float>(1 / divisor);
  const auto penalty = static_cast<float>(rule.penalty);
  const auto shrinkage = static_cast<float>(rule.shrinkage);
  float* values = parameter.values + piece.begin;
  const float* gradients = parameter.gradient + piece.begin;
  float* firsts = parameter.first_moment + piece.begin;
  float* seconds = parameter.second_moment + piece.begin;
  for_each_vector(piece.size, [&](int64_t i, auto n) {
    const Vec value = load(values + i, n);
    const Vec gradient = load(gradients + i, n) * gradient_factor + value * penalty;
    const Vec first = load(firsts + i, n) + (gradient - load(firsts + i, n)) * first_rate;
    const Vec second = load(seconds + i, n) * beta2 + gradient * gradient * second_rate;
    store(firsts + i, first, n);
    store(seconds + i, second, n);
    store(values + i, value * shrinkage - step_size * first / (sqrt(second) * correction + eps), n);
  });
}

}  // namespace

void run(const GlobalNormTask& task) {
  const std::span<const FloatArray> arrays = task.arrays;
  std::vector<Piece> pieces;
  for (size_t i = 0; i < arrays.size(); ++i) {
    add_pieces(i, arrays[i].size, pieces);
  }
  std::vector<double> sums(pieces.size());
  parallel_for(std::ssize(pieces), kPiecesPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t p = begin; p < end; ++p) {
      const float* x = arrays[pieces[p].array].values + pieces[p].begin;
      Vec sum{};
      for_each_vector(pieces[p].size, [&](int64_t i, auto n) { sum += load(x + i, n) * load(x + i, n); });
      sums[p] = sum_of(sum);
    }
  });
  *task.norm = static_cast<float>(std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0)));
}

void run(const AdamTask& task) {
  if (*task.skip == 1) {
    return;
  }
  const std::span<const AdamParameter> parameters = task.parameters;
  std::vector<Piece> pieces;
  for (size_t i = 0; i < parameters.size(); ++i) {
    add_pieces(i, parameters[i].size, pieces);
  }
  parallel_for(std::ssize(pieces), kPiecesPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t p = begin; p < end; ++p) {
      update_piece(parameters[pieces[p].array], pieces[p], task.rule, *task.divisor);
    }
  });
}

}  // namespace rtrain::kernels
