#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/sequences.cuh"
#include "kernels/cuda/tiles.cuh"
#include "kernels/depthwise_conv.h"

// The sequences are thought of as one long one, with a gap of zeros after each; a `place` is a row of that. So the grid
// depends on no single length, and the loops over the taps have no bounds to check.
//
// A block takes a tile of places and channels. It moves them by packs through shared memory, and computes with one
// channel a lane and a run of places a warp: each value that a thread reads from there serves up to 16 products.
namespace rtrain::kernels::cuda {
namespace {

constexpr int kTileRows = DepthwiseConv::kTileRows;
constexpr int kTileChannels = kWarpSize;
constexpr int kTileWarps = 8;
constexpr int kTileThreads = kTileWarps * kWarpSize;
constexpr int kRunRows = kTileRows / kTileWarps;
constexpr int kPacksAcross = kTileChannels / kPack;
constexpr int kRowsPerRound = kTileThreads / kPacksAcross;
// The taps that shared memory holds at a time, and those that registers do.
constexpr int kStagedTaps = kWarpSize;
constexpr int kRunTaps = kRunRows;
constexpr int kWindowRows = kTileRows + kStagedTaps - 1;
constexpr int64_t kInGap = -1;

using TileRow = float[kTileChannels];

// What a thread does for its block's tile.
struct TileShare {
  __device__ __forceinline__ explicit TileShare(const DepthwiseConv& conv) {
    // Adjacent blocks share rows, and with them cache lines.
    const auto across = static_cast<unsigned>(divide_up(conv.channels, kTileChannels));
    part = blockIdx.x / across;
    first_channel = static_cast<int64_t>(blockIdx.x % across) * kTileChannels;
    count = pack_count(first_channel + pack_column(), conv.channels);
  }

  __device__ __forceinline__ int64_t first_place() const { return part * kTileRows; }

  // While it computes.
  __device__ __forceinline__ static int lane() { return static_cast<int>(threadIdx.x % kWarpSize); }
  __device__ __forceinline__ static int warp() { return static_cast<int>(threadIdx.x / kWarpSize); }
  __device__ __forceinline__ static int run_row() { return warp() * kRunRows; }

  // While it moves packs.
  __device__ __forceinline__ static int pack_column() { return static_cast<int>(threadIdx.x % kPacksAcross) * kPack; }
  __device__ __forceinline__ static int pack_row(int round) {
    return round * kRowsPerRound + static_cast<int>(threadIdx.x / kPacksAcross);
  }
  __device__ __forceinline__ int64_t column() const { return first_channel + pack_column(); }

  int64_t part;
  int64_t first_channel;
  // Of its packs.
  int count;
};

// What a group of taps reads for a tile.
struct StagedTaps {
  alignas(16) TileRow window[kWindowRows];
  int64_t rows[kWindowRows];
  // The spare element keeps the channels on different banks.
  float weights[kTileChannels][kStagedTaps + 1];
};

// The row at a place, in the input or in the output, depending on whose `offsets` these are.
__device__ __forceinline__ int64_t row_at(const DepthwiseConv& conv, const int64_t* offsets, int64_t place) {
  const int64_t sequence = sequence_at(place, conv.input_offsets, conv.sequences, conv.gap());
  const int64_t row = offsets[sequence] + place - (conv.input_offsets[sequence] + sequence * conv.gap());
  return place >= 0 && row < offsets[sequence + 1] ? row : kInGap;
}

// Copies the tile's channels of these rows, as float32 and through the gate if there is one.
template <typename T, int Rows>
__device__ __forceinline__ void stage_rows(const Matrix& from, bool gated, const TileShare& share,
                                           const int64_t (&rows)[Rows], TileRow (&to)[Rows]) {
  constexpr int kRounds = divide_up(Rows, kRowsPerRound);
  Stored<T> values[kRounds] = {}, gates[kRounds] = {};
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    if (const int i = share.pack_row(round); i < Rows && rows[i] != kInGap) {
      values[round] = fetch(element<T>(from, rows[i], share.column()), share.count);
      if (gated) {
        gates[round] = fetch(element<T>(from, rows[i], from.columns / 2 + share.column()), share.count);
      }
    }
  }
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    if (const int i = share.pack_row(round); i < Rows) {
      Pack pack = unpack(values[round]);
      if (gated) {
        pack *= evaluate(Activation::sigmoid, unpack(gates[round])).value;
      }
      store(&to[i][share.pack_column()], pack, kPack);
    }
  }
}

// Stages the taps from `first_tap` on and the window that they read, and gives their number. The backward pass is the
// same correlation over the output's gradient, with the filter reversed. The whole block must call it.
template <typename T>
__device__ __forceinline__ int stage_taps(const DepthwiseConv& conv, const Matrix& from, bool backward,
                                          int64_t first_tap, const TileShare& share, StagedTaps& staged) {
  const int taps = static_cast<int>(conv.taps - first_tap < kStagedTaps ? conv.taps - first_tap : kStagedTaps);
  const int64_t tap = backward ? conv.taps - 1 - (first_tap + share.lane()) : first_tap + share.lane();
#pragma unroll
  for (int round = 0; round < kTileChannels / kTileWarps; ++round) {
    const int i = round * kTileWarps + share.warp();
    const int64_t channel = share.first_channel + i;
    staged.weights[i][share.lane()] =
        channel < conv.channels && share.lane() < taps ? conv.filter[channel * conv.taps + tap] : 0;
  }
  if (const int i = static_cast<int>(threadIdx.x); i < kWindowRows) {
    const int64_t place = share.first_place() + first_tap - (backward ? conv.right() : conv.left) + i;
    staged.rows[i] =
        i < kTileRows + taps - 1 ? row_at(conv, backward ? conv.output_offsets : conv.input_offsets, place) : kInGap;
  }
  __syncthreads();
  stage_rows<T>(from, conv.gated && !backward, share, staged.rows, staged.window);
  __syncthreads();
  return taps;
}

// Calls use(j, weight, values) for the staged tap first + j, where values[i] is what it reads for row i of the thread's
// run. Taps past the last are skipped and not given a weight of 0, which would let a nan into the next sequence.
template <typename Use>
__device__ __forceinline__ void for_run_taps(const StagedTaps& staged, int first, int taps, const Use& use) {
  const TileRow* const window = &staged.window[TileShare::run_row() + first];
  float values[kRunRows + kRunTaps - 1];
#pragma unroll
  for (int i = 0; i < kRunRows - 1; ++i) {
    values[i] = window[i][TileShare::lane()];
  }
#pragma unroll
  for (int j = 0; j < kRunTaps; ++j) {
    values[j + kRunRows - 1] = window[j + kRunRows - 1][TileShare::lane()];
    if (first + j < taps) {
      use(j, staged.weights[TileShare::lane()][first + j], &values[j]);
    }
  }
}

// Turns the threads' runs into packs by way of `tile`, and calls use(row, pack) for those outside the gaps. The whole
// block must call it.
template <typename Use>
__device__ __forceinline__ void for_result_packs(const float (&run)[kRunRows], const int64_t (&rows)[kTileRows],
                                                 TileRow* tile, const Use& use) {
#pragma unroll
  for (int i = 0; i < kRunRows; ++i) {
    tile[TileShare::run_row() + i][TileShare::lane()] = run[i];
  }
  __syncthreads();
#pragma unroll
  for (int round = 0; round < kTileRows / kRowsPerRound; ++round) {
    if (const int i = TileShare::pack_row(round); rows[i] != kInGap) {
      use(rows[i], load(&tile[i][TileShare::pack_column()], kPack));
    }
  }
}

// GLU, convolution and bias. For each 16-bit output it moves 6 bytes, or 4 without the gate: the least possible. At 32
// taps it also reads a quarter of the input again, from the L2 cache.
template <typename T>
__global__ void __launch_bounds__(kTileThreads, sizeof(T) == 2 ? 4 : 3)
    depthwise_forward_kernel(DepthwiseForward task) {
  __shared__ StagedTaps staged;
  __shared__ int64_t output_rows[kTileRows];
  const DepthwiseConv& conv = task.conv;
  const TileShare share(conv);
  if (threadIdx.x < kTileRows) {
    output_rows[threadIdx.x] = row_at(conv, conv.output_offsets, share.first_place() + threadIdx.x);
  }
  float sums[kRunRows] = {};
  for (int64_t first_tap = 0; first_tap < conv.taps; first_tap += kStagedTaps) {
    const int taps = stage_taps<T>(conv, conv.x, /*backward=*/false, first_tap, share, staged);
#pragma unroll 1
    for (int first = 0; first < taps; first += kRunTaps) {
      for_run_taps(staged, first, taps, [&](int, float weight, const float* values) {
#pragma unroll
        for (int i = 0; i < kRunRows; ++i) {
          sums[i] += weight * values[i];
        }
      });
    }
    __syncthreads();
  }
  const Pack bias = load(task.bias + share.column(), share.count);
  for_result_packs(sums, output_rows, staged.window, [&](int64_t row, const Pack& pack) {
    store(element<T>(task.y, row, share.column()), pack + bias, share.count);
  });
}

// Where a warp leaves its sum for one of a run's taps and a channel. The channels are rotated, so that threads read
// different banks both along the channels and along the taps.
__device__ __forceinline__ float& tap_sum(TileRow* tile, int warp, int tap, int channel) {
  return tile[warp * kRunTaps + tap][(channel + 2 * tap) % kTileChannels];
}

__device__ __forceinline__ float sum_over_warps(TileRow* tile, int tap, int channel) {
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < kTileWarps; ++warp) {
    sum += tap_sum(tile, warp, tap, channel);
  }
  return sum;
}

// Writes the gradient of a row of x from that of the convolution's input.
template <typename T>
__device__ __forceinline__ void store_input_gradient(const DepthwiseBackward& task, const TileShare& share, int64_t row,
                                                     const Pack& gradient) {
  T* const to = element<T>(task.x_gradient, row, share.column());
  if (!task.conv.gated) {
    store(to, gradient, share.count);
    return;
  }
  const T* const from = element<T>(task.conv.x, row, share.column());
  const Stored<T> values = fetch(from, share.count);
  const Evaluated<Pack> gate = evaluate(Activation::sigmoid, load(from + task.conv.channels, share.count));
  store(to, gradient * gate.value, share.count);
  store(to + task.conv.channels, gradient * unpack(values) * gate.slope, share.count);
}

// The gradients of the input, through the GLU, and of the filter and the bias: all three read the same window of the
// output's gradient. For each 16-bit output it moves the least possible 10 bytes, or 6 without the gate, and at 32 taps
// another 2 for the parts of the sums.
template <typename T>
__global__ void __launch_bounds__(kTileThreads, sizeof(T) == 2 ? 3 : 2)
    depthwise_backward_kernel(DepthwiseBackward task) {
  __shared__ StagedTaps staged;
  __shared__ int64_t input_rows[kTileRows];
  // First the input, and then the warps' sums.
  __shared__ struct {
    alignas(16) TileRow rows[kTileRows];
  } tile;
  const DepthwiseConv& conv = task.conv;
  const TileShare share(conv);
  float* const part = task.sums.work + share.part * conv.channels * (conv.taps + 1);

  if (threadIdx.x < kTileRows) {
    input_rows[threadIdx.x] = row_at(conv, conv.input_offsets, share.first_place() + threadIdx.x);
  }
  __syncthreads();
  stage_rows<T>(conv.x, conv.gated, share, input_rows, tile.rows);
  __syncthreads();
  float inputs[kRunRows];
#pragma unroll
  for (int i = 0; i < kRunRows; ++i) {
    inputs[i] = tile.rows[share.run_row() + i][share.lane()];
  }

  float gradients[kRunRows] = {};
  float bias_sum = 0;
  for (int64_t first_tap = 0; first_tap < conv.taps; first_tap += kStagedTaps) {
    const int taps = stage_taps<T>(conv, task.y_gradient, /*backward=*/true, first_tap, share, staged);
    // One tap reads exactly the tile's own places.
    if (const int64_t own = conv.right() - first_tap; own >= 0 && own < taps) {
#pragma unroll
      for (int i = 0; i < kRunRows; ++i) {
        bias_sum += staged.window[share.run_row() + own + i][share.lane()];
      }
    }
#pragma unroll 1
    for (int first = 0; first < taps; first += kRunTaps) {
      for_run_taps(staged, first, taps, [&](int j, float weight, const float* values) {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < kRunRows; ++i) {
          gradients[i] += weight * values[i];
          sum += inputs[i] * values[i];
        }
        tap_sum(tile.rows, share.warp(), j, share.lane()) = sum;
      });
      __syncthreads();
      const int j = static_cast<int>(threadIdx.x % kRunTaps);
      for (int i = static_cast<int>(threadIdx.x / kRunTaps); i < kTileChannels; i += kTileThreads / kRunTaps) {
        if (const int64_t channel = share.first_channel + i; channel < conv.channels && first + j < taps) {
          part[channel * conv.taps + conv.taps - 1 - (first_tap + first + j)] = sum_over_warps(tile.rows, j, i);
        }
      }
      __syncthreads();
    }
  }

  tap_sum(tile.rows, share.warp(), 0, share.lane()) = bias_sum;
  for_result_packs(gradients, input_rows, staged.window,
                   [&](int64_t row, const Pack& pack) { store_input_gradient<T>(task, share, row, pack); });
  if (const int64_t channel = share.first_channel + share.lane(); share.warp() == 0 && channel < conv.channels) {
    part[conv.channels * conv.taps + channel] = sum_over_warps(tile.rows, 0, share.lane());
  }
}

Grid depthwise_grid(const DepthwiseConv& conv) {
  return {dim3(static_cast<unsigned>(conv.row_tiles() * divide_up(conv.channels, kTileChannels))), dim3(kTileThreads)};
}

void launch_depthwise_forward(const DepthwiseForward& task, CudaStream stream) {
  with_element_type(task.conv.x.values.type, [&]<typename T>(T) {
    launch("depthwise_forward", depthwise_forward_kernel<T>, depthwise_grid(task.conv), stream, task);
  });
}

void launch_depthwise_backward(const DepthwiseBackward& task, CudaStream stream) {
  const DepthwiseConv& conv = task.conv;
  with_element_type(conv.x.values.type, [&]<typename T>(T) {
    launch("depthwise_backward", depthwise_backward_kernel<T>, depthwise_grid(conv), stream, task);
  });
  add_parts(task.sums, conv.row_tiles(), conv.channels * (conv.taps + 1), stream);
}

const CudaKernel<DepthwiseForward> kDepthwiseForward(&launch_depthwise_forward);
const CudaKernel<DepthwiseBackward> kDepthwiseBackward(&launch_depthwise_backward);

}  // namespace
}  // namespace rtrain::kernels::cuda
