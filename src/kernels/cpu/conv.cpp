#include "kernels/cpu/conv.h"

#include <algorithm>

#include "kernels/cpu/aligned_floats.h"
#include "kernels/cpu/offset_product.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/simd.h"

namespace rtrain::kernels {
namespace {

// About this many tiles are worked on at once, so that a block and its products stay in the second-level cache.
constexpr int64_t kBlockTiles = 96;

// Some output frames of one sequence.
struct Block {
  // Where the sequence starts in the input and the output, and its length in the input.
  int64_t input_row, output_row, length;
  int64_t begin, end;
  // The blocks of a sequence share out its input frames, for their gradient.
  int64_t owned_begin, owned_end;
};

std::vector<Block> cut_into_blocks(const ConvTask& task, int64_t most_frames) {
  std::vector<Block> blocks;
  int64_t input_row = 0;
  int64_t output_row = 0;
  for (const int64_t length : task.lengths) {
    const int64_t frames = task.time.outputs(length);
    const int64_t count = std::max<int64_t>(ceil_div(frames, most_frames), 1);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t begin = frames * i / count;
      const int64_t end = frames * (i + 1) / count;
      const auto first_input = [&](int64_t frame) { return std::max<int64_t>(task.time.start(frame, length), 0); };
      blocks.push_back({input_row, output_row, length, begin, end, i == 0 ? 0 : first_input(begin),
                        i + 1 == count ? length : first_input(end)});
    }
    input_row += length;
    output_row += frames;
  }
  return blocks;
}

// The shape of a buffer [frames, tiles, parts, width], in which a part is made of whole panels.
struct Staging {
  int64_t part, tile, frame;

  Staging(int64_t tiles, int64_t parts, int64_t width)
      : part(round_up(width, kPanelColumns)),
        // An odd number of cache lines spreads the tiles over all of the cache's sets.
        tile((parts * part / kPanelColumns | 1) * kPanelColumns),
        frame(tiles * tile) {}
};

// outer_step * i + inner_step * j for each i and j.
std::vector<int64_t> grid(int64_t outer, int64_t outer_step, int64_t inner, int64_t inner_step) {
  std::vector<int64_t> offsets;
  offsets.reserve(outer * inner);
  for (int64_t i = 0; i < outer; ++i) {
    for (int64_t j = 0; j < inner; ++j) {
      offsets.push_back(i * outer_step + j * inner_step);
    }
  }
  return offsets;
}

// What all threads share: sizes, the maps of a frame, and the offsets of a block's tiles and taps.
struct Plan {
  explicit Plan(const ConvTask& conv) : task(conv) {}

  const ConvTask& task;
  int64_t parts = task.scheme.parts();
  int64_t slots_per_part = task.scheme.slots() / parts;
  int64_t depth = slots_per_part * task.channels;
  int64_t out_channels = task.finish.channels;
  int64_t tiles = ceil_div(task.finish.features, task.scheme.tile_outputs());
  int64_t block_frames = ceil_div(kBlockTiles, tiles);
  // How many output frames before a block reach into the input frames that it owns.
  int64_t halo = task.time.reach() / task.time.stride;
  int64_t input_frame_size = task.features * task.channels;

  Staging slots{tiles, parts, depth};
  Staging products{tiles, parts, out_channels};
  RunMap input_map = make_input_map();
  RunMap output_map = make_output_map();

  std::vector<Block> blocks = cut_into_blocks(task, block_frames);
  // For each tile of consecutive output frames, where its window starts in the slots and where its products are.
  std::vector<int64_t> window_starts = grid(block_frames + halo, task.time.stride* slots.frame, tiles, slots.tile);
  std::vector<int64_t> product_rows = grid(block_frames + halo, products.frame, tiles, products.tile);
  std::vector<int64_t> taps = grid(task.time.size, task.time.dilation* slots.frame, depth, 1);

  int64_t slots_size() const { return ((block_frames + 1) * task.time.stride + task.time.reach()) * slots.frame; }
  int64_t sums_size() const { return task.finish.features * task.finish.padded_channels(); }
  Offsets first_frames(const std::vector<int64_t>& offsets, int64_t frames) const {
    return Offsets(offsets).first(frames * tiles);
  }

  RunMap make_input_map() const {
    std::vector<RunMap::Term> terms;
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const int64_t start = task.feature.start(tile * task.scheme.tile_outputs(), task.features);
      for (int64_t slot = 0; slot < task.scheme.slots(); ++slot) {
        const std::vector<float>& weights = task.scheme.input[slot];
        const int64_t to =
            tile * slots.tile + slot / slots_per_part * slots.part + slot % slots_per_part * task.channels;
        const int64_t end = std::min(start + std::ssize(weights), task.features);
        for (int64_t feature = std::max<int64_t>(start, 0); feature < end; ++feature) {
          terms.push_back({feature * task.channels, to, weights[feature - start]});
        }
      }
    }
    return {std::move(terms), task.channels};
  }

  RunMap make_output_map() const {
    const int64_t width = task.finish.padded_channels();
    std::vector<RunMap::Term> terms;
    for (int64_t feature = 0; feature < task.finish.features; ++feature) {
      const int64_t tile = feature / task.scheme.tile_outputs();
      const std::vector<float>& weights = task.scheme.output[feature % task.scheme.tile_outputs()];
      for (int64_t part = 0; part < parts; ++part) {
        terms.push_back({tile * products.tile + part * products.part, feature * width, weights[part]});
      }
    }
    return {std::move(terms), width};
  }
};

void copy(Floats from, Floats to, int64_t size) {
  with_widest_vectors([=](auto lanes) {
    for_each_vector(size, [=](int64_t i, auto n) { store(to + i, load(from + i, n), n); }, lanes);
  });
}

// The slots of all input frames that a block's windows cover.
class StagedInput {
 public:
  StagedInput(const Plan& plan, Floats x)
      : plan_(plan), x_(x), frame_(plan.input_frame_size), slots_(plan.slots_size()) {}

  void stage(const Block& block) const {
    const Window& time = plan_.task.time;
    const int64_t first = time.start(block.begin, block.length);
    const int64_t last = time.start(block.end - 1, block.length) + time.reach();
    for (int64_t frame = first; frame <= last; ++frame) {
      float* const to = slots_.data() + (frame - first) * plan_.slots.frame;
      if (frame < 0 || frame >= block.length) {
        std::fill_n(to, plan_.slots.frame, 0.0F);
      } else {
        copy(x_ + (block.input_row + frame) * plan_.input_frame_size, frame_.data(), plan_.input_frame_size);
        plan_.input_map.apply(frame_.data(), to);
      }
    }
  }

  const float* part(int64_t index) const { return slots_.data() + index * plan_.slots.part; }

 private:
  const Plan& plan_;
  Floats x_;
  AlignedFloats frame_;
  AlignedFloats slots_;
};

// One thread's part of the backward pass.
class Backward {
 public:
  Backward(const Plan& plan, Floats x, const uint8_t* choices, Floats y_gradient)
      : plan_(plan), choices_(choices), y_gradient_(y_gradient), input_(plan, x) {}

  // Takes the gradient back to the products of the block's frames and of those before it.
  void start(const Block& block, float* bias_gradient) {
    const ConvFinish& finish = plan_.task.finish;
    block_ = block;
    first_ = std::max<int64_t>(block.begin - plan_.halo, 0);
    for (int64_t frame = first_; frame < block.end; ++frame) {
      const int64_t row = block.output_row + frame;
      finish.backward(y_gradient_ + row * finish.frame_size(), choices_ + row * finish.choices_per_frame(),
                      sums_.data(), frame < block.begin ? nullptr : bias_gradient);
      output_map_.apply(sums_.data(), products(frame, 0));
    }
  }

  // `gradient` is [parts, taps, products.part].
  void add_filter_gradient(float* gradient) const {
    input_.stage(block_);
    const Offsets windows = plan_.first_frames(plan_.window_starts, block_.end - block_.begin);
    const int64_t width = plan_.products.part;
    for (int64_t part = 0; part < plan_.parts; ++part) {
      multiply({input_.part(part), plan_.taps, windows},
               {products(block_.begin, part), width / kPanelColumns, kPanelColumns, plan_.products.tile},
               gradient + part * std::ssize(plan_.taps) * width, filter_rows_, Update::add);
    }
  }

  // `filters` has a matrix [out channels, depth] for each part and time tap.
  void write_input_gradient(const std::vector<PackedPanels>& filters, Floats gradient) const {
    const int64_t owned = block_.owned_end - block_.owned_begin;
    std::fill_n(slots_.data(), owned * plan_.slots.frame, 0.0F);
    for (int64_t part = 0; part < plan_.parts; ++part) {
      for (int64_t tap = 0; tap < plan_.task.time.size; ++tap) {
        add_slots_gradient(part, tap, filters[part * plan_.task.time.size + tap].panels());
      }
    }
    for (int64_t frame = 0; frame < owned; ++frame) {
      input_map_.apply(slots_.data() + frame * plan_.slots.frame, frame_.data());
      const int64_t row = block_.input_row + block_.owned_begin + frame;
      copy(frame_.data(), gradient + row * plan_.input_frame_size, plan_.input_frame_size);
    }
  }

 private:
  float* products(int64_t frame, int64_t part) const {
    return products_.data() + (frame - first_) * plan_.products.frame + part * plan_.products.part;
  }

  void add_slots_gradient(int64_t part, int64_t tap, const Panels& filter) const {
    const Window& time = plan_.task.time;
    // Output frame t reads input frame t * stride + shift through this tap.
    const int64_t shift = time.start(0, block_.length) + tap * time.dilation;
    const auto first_to_reach = [&](int64_t frame) {
      return ceil_div(std::max<int64_t>(frame - shift, 0), time.stride);
    };
    const int64_t begin = first_to_reach(block_.owned_begin);
    const int64_t end = std::min(first_to_reach(block_.owned_end), block_.end);
    if (begin < end) {
      const int64_t frame = begin * time.stride + shift - block_.owned_begin;
      multiply({products(begin, part), plan_.first_frames(plan_.product_rows, end - begin), channels_}, filter,
               slots_.data() + frame * plan_.slots.frame + part * plan_.slots.part, plan_.window_starts, Update::add);
    }
  }

  const Plan& plan_;
  const uint8_t* choices_;
  Floats y_gradient_;
  StagedInput input_;
  RunMap input_map_ = plan_.input_map.transposed();
  RunMap output_map_ = plan_.output_map.transposed();
  std::vector<int64_t> channels_ = grid(1, 0, plan_.out_channels, 1);
  std::vector<int64_t> filter_rows_ = grid(1, 0, std::ssize(plan_.taps), plan_.products.part);
  // The gradients of the forward pass's buffers of the same names.
  AlignedFloats sums_{plan_.sums_size()};
  AlignedFloats products_{(plan_.block_frames + plan_.halo) * plan_.products.frame};
  AlignedFloats slots_{plan_.slots_size()};
  AlignedFloats frame_{plan_.input_frame_size};

  Block block_{};
  // The first output frame in `products_`.
  int64_t first_ = 0;
};

// Calls body(block) for this part's share of the blocks.
template <typename Body>
void for_each_block(const Plan& plan, int64_t part, int64_t parts, const Body& body) {
  const int64_t count = std::ssize(plan.blocks);
  std::for_each(plan.blocks.begin() + count * part / parts, plan.blocks.begin() + count * (part + 1) / parts, body);
}

}  // namespace

void conv_forward(const ConvTask& task, Floats x, const float* filter, const float* bias, Floats y, uint8_t* choices) {
  const Plan plan(task);
  const int64_t taps = std::ssize(plan.taps);
  std::vector<PackedPanels> filters;
  filters.reserve(plan.parts);
  for (int64_t part = 0; part < plan.parts; ++part) {
    filters.emplace_back(filter + part * taps * plan.out_channels, taps, plan.out_channels, plan.out_channels, 1);
  }

  const int64_t threads = count_parts(std::ssize(plan.blocks), 1);
  run_parts(threads, [&](int64_t thread) {
    const StagedInput input(plan, x);
    const AlignedFloats products(plan.block_frames * plan.products.frame);
    const AlignedFloats sums(plan.sums_size());
    for_each_block(plan, thread, threads, [&](const Block& block) {
      input.stage(block);
      const Offsets windows = plan.first_frames(plan.window_starts, block.end - block.begin);
      for (int64_t part = 0; part < plan.parts; ++part) {
        multiply({input.part(part), windows, plan.taps}, filters[part].panels(),
                 products.data() + part * plan.products.part, plan.product_rows, Update::assign);
      }
      for (int64_t frame = block.begin; frame < block.end; ++frame) {
        const int64_t row = block.output_row + frame;
        plan.output_map.apply(products.data() + (frame - block.begin) * plan.products.frame, sums.data());
        task.finish.forward(sums.data(), bias, y + row * task.finish.frame_size(),
                            choices == nullptr ? nullptr : choices + row * task.finish.choices_per_frame());
      }
    });
  });
}

void conv_backward(const ConvTask& task, Floats x, const float* filter, const uint8_t* choices, Floats y_gradient,
                   const ConvGradients& gradients) {
  const Plan plan(task);
  const int64_t columns = plan.out_channels;
  std::vector<PackedPanels> filters;
  for (int64_t i = 0; gradients.x && i < plan.parts * task.time.size; ++i) {
    filters.emplace_back(filter + i * plan.depth * columns, columns, plan.depth, 1, columns);
  }

  // Each thread sums the filter's gradient, and the bias's as one more row.
  const int64_t rows = plan.parts * std::ssize(plan.taps);
  const int64_t stride = plan.products.part;
  const int64_t threads = count_parts(std::ssize(plan.blocks), 1);
  std::vector<AlignedFloats> sums;
  sums.reserve(threads);
  for (int64_t thread = 0; thread < threads; ++thread) {
    sums.emplace_back((rows + 1) * stride);
  }
  run_parts(threads, [&](int64_t thread) {
    Backward backward(plan, x, choices, y_gradient);
    for_each_block(plan, thread, threads, [&](const Block& block) {
      backward.start(block, sums[thread].data() + rows * stride);
      backward.add_filter_gradient(sums[thread].data());
      if (gradients.x) {
        backward.write_input_gradient(filters, gradients.x);
      }
    });
  });

  for (int64_t row = 0; row <= rows; ++row) {
    float* const total = row < rows ? gradients.filter + row * columns : gradients.bias;
    std::fill_n(total, columns, 0.0F);
    for (const AlignedFloats& sum : sums) {
      std::transform(total, total + columns, sum.data() + row * stride, total, std::plus());
    }
  }
}

}  // namespace rtrain::kernels
