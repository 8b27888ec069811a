#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "kernels/attention.h"
#include "kernels/tiles.h"

// The tasks of tiled attention, in which a GPU pads sequences of about one length and leaves their products to cuBLAS.
// Padded arrays are contiguous and have one type, and their rows are whole packs.
namespace rtrain::kernels {

// Some sequences, and in each of them a range of queries and a range of keys. What a sequence lacks is padding.
struct AttentionTile {
  // Places in the order that the tiles were planned in.
  int64_t first_sequence = 0;
  int64_t sequences = 0;
  int64_t first_query = 0;
  int64_t queries = 0;
  int64_t first_key = 0;
  int64_t keys = 0;
  // The sequence at each place, on the kernel's device. Null for their own order.
  const int64_t* order = nullptr;

  RTRAIN_HOST_DEVICE int64_t sequence(int64_t index) const {
    return order != nullptr ? order[first_sequence + index] : first_sequence + index;
  }
  RTRAIN_HOST_DEVICE int64_t padded_keys() const { return divide_up(keys, kPack) * kPack; }
  // The distances run from that of the last query to the first key, up to that of the first query to the last key.
  RTRAIN_HOST_DEVICE int64_t first_distance() const { return first_key - (first_query + queries - 1); }
  RTRAIN_HOST_DEVICE int64_t padded_distances() const { return divide_up(queries + keys - 1, kPack) * kPack; }
};

// Packed heads, and their padded copy [heads, sequences, length, padded head size].
struct PaddedHeads {
  HeadRows packed{};
  Floats padded{};
  // The first packed row of each sequence. If null, there is only one sequence, which has `rows` rows.
  const int64_t* offsets = nullptr;
  int64_t rows = 0;
  // The position of the first padded row, which may be negative. With a length of 0 there is nothing to do.
  int64_t first = 0;
  int64_t length = 0;
  // How many adjacent padded heads stand for one packed head.
  int64_t group_size = 1;
  float scale = 1;
  bool turns = false;

  // For padding: [heads, head size], or null.
  Matrix bias{};
  // For packing: the number of padded arrays, which follow each other, and whether to add to what `packed` holds.
  int64_t copies = 1;
  bool adds = false;
};

struct HeadPadding {
  AttentionTile tile;
  int64_t heads = 0;
  int64_t head_dim = 0;
  Rotation rotation{};
  std::array<PaddedHeads, 6> parts{};

  RTRAIN_HOST_DEVICE int64_t padded_head_dim() const { return divide_up(head_dim, kPack) * kPack; }
};

// padded = scale * turned(packed) + bias, with zeros for the padding.
struct PadHeadsTask : HeadPadding {
  static constexpr std::string_view kName = "pad heads";
};

// The way back: packed = scale * turned back(the sum of the padded heads that stand for it).
struct PackHeadsTask : HeadPadding {
  static constexpr std::string_view kName = "pack heads";
};

// From scaled products to weights: shift, bias, window, softmax and dropout. Padding gets the weight 0.
struct AttentionWeightsTask {
  static constexpr std::string_view kName = "attention weights";

  // For its heads, offsets, window, mask and distance bias.
  AttentionTask attention;
  AttentionTile tile;
  // [heads, sequences, queries, padded keys]. They are replaced by the weights before dropout.
  Floats scores{};
  // [heads, sequences, queries, padded distances], to be added to the scores, or null.
  Floats by_distance{};
  // The weights after dropout, or null.
  Floats dropped{};
};

struct AttentionWeightsBackwardTask {
  static constexpr std::string_view kName = "attention weights backward";

  AttentionTask attention;
  AttentionTile tile;
  Floats weights{};
  // That of the weights after dropout. It is replaced by that of the scores.
  Floats gradient{};
  // Outputs, which may be null: the scores' gradient by distance, and the weights after dropout.
  Floats by_distance{};
  Floats dropped{};
};

}  // namespace rtrain::kernels
