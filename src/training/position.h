#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "base/value.h"
#include "data/batch.h"

namespace rtrain {

// How far training has come, with the running sums of the current epoch.
struct Position {
  static Position from_value(const Value& value);
  Value to_value() const;

  int64_t epoch = 1;
  // The global step of the next batch.
  int64_t step = 0;
  Cursor cursor{};
  int64_t steps_since_update = 0;

  int64_t steps_in_epoch = 0;
  int64_t frames = 0;
  double seconds = 0;
  double audio_seconds = 0;
  // The sum and the count of each reported loss, by name.
  std::map<std::string, std::pair<double, double>> totals{};
  // The part of each count that was in sequences too short to be scored.
  std::map<std::string, double> too_short{};

  // Of each dataset in this epoch, and of this rank's order. Older saves have none.
  std::map<std::string, std::string> data_fingerprints{};
  std::string order_fingerprint{};
};

}  // namespace rtrain
