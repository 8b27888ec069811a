#pragma once

#include <optional>
#include <string>

#include "base/path.h"
#include "formats/lazy_value.h"

namespace rtrain {

// An open checkpoint in any format. Its tensors stay in the file until they are asked for.
struct Checkpoint {
  // A damaged file is an InputError already here, so that the caller can fall back to another one.
  static Checkpoint read(const Path& file);

  // Those in the dict under `key`, or at the top level without a key. A file with nothing but tensors, such as
  // safetensors or a bare state_dict, is its own "model".
  LazyTensors tensors(const std::optional<std::string>& key = "model") const;
  // The dict in the outline that those come from, which may hold other things too.
  const Value& parameter_dict(const std::optional<std::string>& key = "model") const;
  // `epoch` or `step`; 0 if the file has none.
  int64_t number(const std::string& key) const;
  // Reads all entries but "model": what resuming needs beside the weights.
  Value training_state() const;

  Path file;
  LazyValue content;
};

}  // namespace rtrain
