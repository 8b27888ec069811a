#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/array.h"
#include "data/vocabulary.h"

namespace rtrain {

class AudioReader;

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

  static Field labels(const VocabularyPtr& vocab) {
    return {.dtype = DType::int32, .classes = vocab->size(), .vocab = vocab};
  }

  // What dim(KEY) gives.
  std::optional<int64_t> dim() const { return classes || frame_shape.empty() ? classes : frame_shape.back(); }
};

using Schema = std::map<std::string, Field>;

}  // namespace rtrain
