#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/name_mapping.h"
#include "config/options.h"
#include "graph/name_patterns.h"

namespace rtrain {

// An entry of preload_from_files, or the key `pretrained`.
struct Preload {
  // A base is read by every command, for the parameters that no checkpoint or other entry has.
  enum class When { inference, first_epoch, always, base };

  // Whether a tensor is to be left out. Its name has the prefix.
  bool ignores(const std::string& name) const;

  std::string where;
  Path file;
  When when = When::inference;
  // Whether the config has init_for_train.
  bool states_when = false;
  std::optional<std::string> checkpoint_key;
  std::string prefix;
  std::vector<std::string> ignored_names;
  std::vector<std::string> ignored_prefixes;
  std::vector<MappingRule> rules;
  bool ignore_missing = false;
  // The parameters that a base leaves at their start values.
  NamePatterns fresh{};
};

// All of these, in the order in which they win. With `lora`, a checkpoint lacks what training started from, so that is
// a base too, and so is import_model_train_epoch1.
std::vector<Preload> read_preloads(const Options& root);

// The bases, the entries that are used `always`, and those that are used at the given time.
std::vector<Preload> preloads_for(std::vector<Preload> preloads, Preload::When when);

}  // namespace rtrain
