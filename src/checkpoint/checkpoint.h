#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "checkpoint/label_fingerprint.h"
#include "formats/lazy_value.h"

namespace rtrain {

// The part of a file that holds a model's parameters.
struct StoredModel {
  // For messages: the file, and the key if that was found by searching.
  std::string description;
  LazyTensors tensors;
  // The entries beside them that are no tensors, as in the file's outline.
  Value::Dict others;
  LabelFingerprints labels;
};

// An open checkpoint in any format. Its tensors stay in the file until they are asked for.
struct Checkpoint {
  // A damaged file is an InputError already here, so that the caller can fall back to another one.
  static Checkpoint read(const Path& file);

  // From the dict under `key`, in which a dot may lead into a nested one, or from the top level without a key.
  // In place of a missing "model" it takes what other trainers use: the top level, or a key such as "state_dict".
  StoredModel model(const std::optional<std::string>& key = "model") const;
  LazyTensors tensors() const { return model().tensors; }
  // `epoch` or `step`; 0 if the file has none.
  int64_t number(const std::string& key) const;
  // Reads all entries but "model": what resuming needs beside the weights.
  Value training_state() const;

  Path file;
  LazyValue content;
};

}  // namespace rtrain
