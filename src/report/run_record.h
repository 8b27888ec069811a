#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "base/value.h"
#include "report/curve.h"
#include "runlog/history.h"

namespace rtrain {

// What a run folder tells about its run, which may still be going on.
struct RunRecord {
  struct Sample {
    std::string seq_tag;
    std::string reference;
    std::string hypothesis;
  };
  struct Samples {
    int64_t epoch = 0;
    std::vector<Sample> items;
  };
  struct Crash {
    // Relative to the run folder.
    Path folder;
    std::string error;
    std::optional<int64_t> epoch{};
    std::optional<int64_t> step{};
    std::string node{};
    std::string verdict{};
    std::vector<std::string> culprits{};
  };

  static RunRecord read(const Path& folder);

  // The best epoch by the named score, or by the one that steers training.
  std::optional<int64_t> best_epoch(const std::string& score = {}) const;

  Path folder;
  // Null if the folder has none.
  Value config;

  int64_t num_steps = 0;
  std::map<std::string, Curve> losses;
  Curve learning_rate;
  Curve gradient_norm;
  // Per second of training; the second is empty without audio.
  Curve frames_per_second;
  Curve audio_per_second;

  History epochs;
  Ranking ranking;
  double train_seconds = 0;
  Curve epoch_frames_per_second;
  Curve epoch_audio_per_second;
  // The latest of each dataset.
  std::map<std::string, Samples> samples;

  std::vector<Crash> crashes;
};

}  // namespace rtrain
