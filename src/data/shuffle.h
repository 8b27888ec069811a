#pragma once

#include <cstdint>
#include <random>
#include <span>

// The shuffles of NumPy and Python, draw for draw, so that a seed gives the order that it gives in RETURNN.
namespace rtrain {

// As numpy.random.RandomState(seed).shuffle, for a generator made from that seed.
void numpy_shuffle(std::span<int64_t> items, std::mt19937& generator);
void numpy_shuffle(std::span<uint32_t> items, std::mt19937& generator);

// As random.Random(seed).shuffle.
void python_shuffle(std::span<int64_t> items, uint32_t seed);

}  // namespace rtrain
