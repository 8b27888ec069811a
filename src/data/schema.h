#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/array.h"
#include "data/vocabulary.h"

namespace rtrain {

class AudioReader;

// The rate at which a network takes a waveform to be sampled, and the place in the config that says so.
struct ExpectedRate {
  int64_t hertz = 0;
  std::string where;
};

// What one data key holds.
struct Field {
  DType dtype = DType::float32;
  Shape frame_shape{};
  bool has_time = true;
  // Set for labels.
  std::optional<int64_t> classes{};
  // How a text or a recording becomes this key, if it does; `forward --input` takes the same way.
  VocabularyPtr vocab{};
  std::shared_ptr<const AudioReader> audio{};
  std::optional<ExpectedRate> expected_rate{};
  bool trims_text = false;
  // The vocabulary is made of label names found beside the ids, so one that the config states is better.
  bool vocab_is_names_only = false;
  // `classes` is what a file's writer stores when it is not told, so a number that the config states is better.
  bool classes_is_placeholder = false;

  static Field labels(const VocabularyPtr& vocab) {
    return {.dtype = DType::int32, .classes = vocab->size(), .vocab = vocab};
  }

  // What dim(KEY) gives.
  std::optional<int64_t> dim() const { return classes || frame_shape.empty() ? classes : frame_shape.back(); }
};

using Schema = std::map<std::string, Field>;

// "int32 [time], 40 classes"
std::string describe(const Field& field);
std::vector<std::string> keys_of(const Schema& schema);

// The field that holds the values of both, or nothing if they differ in more than the width of their numbers.
std::optional<Field> common_field(const Field& a, const Field& b);
// The same for each key. If the keys, a field or the ids of its labels differ, throws an InputError that starts with
// `where`, the place of `b`.
Schema common_schema(const Schema& a, const Schema& b, const std::string& where);

// No frames, or for a key without time one frame of zeros.
Array empty_value(const Field& field);

}  // namespace rtrain
