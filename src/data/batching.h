#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace rtrain {

class Options;

// A number for every data key, or for the named ones only.
struct PerKey {
  std::optional<int64_t> all;
  std::map<std::string, int64_t> named;
  // The place in the config, for messages.
  std::string where;

  bool empty() const { return !all && named.empty(); }
  std::optional<int64_t> of(const std::string& key) const;
};

// The top-level options that filter, chunk and batch an epoch.
struct BatchingRules {
  enum class Purpose {
    train,
    evaluate,
    // As `evaluate`, but every sequence stays, and stays whole.
    forward
  };

  // Reads every batching key, whatever the purpose. Without a batch size, only a Loader refuses the rules.
  static BatchingRules read(const Options& root, Purpose purpose);

  Purpose purpose = Purpose::train;
  PerKey batch_size;
  // Whether `batch_size` counts real frames instead of padded ones.
  bool packed = false;
  int64_t max_seqs = -1;
  PerKey min_seq_length;
  PerKey max_seq_length;
  PerKey chunk_size;
  PerKey chunk_step;
  PerKey min_chunk_size;
  // Whether a batch that runs out of memory is done in halves instead.
  bool split_on_oom = true;
};

// The top-level options that say how the commands load their batches.
struct LoaderSettings {
  static LoaderSettings read(const Options& root);

  BatchingRules train, evaluate, forward;
  int64_t threads = 0;
};

}  // namespace rtrain
