#pragma once

#include <optional>
#include <vector>

#include "graph/node.h"
#include "search/scorer.h"

namespace rtrain {

// The option `prompt`: the labels that a search goes on from. It names a data key or node, which becomes the search's
// next input, or it is a list of labels for all sequences.
class Prompt {
 public:
  // No prompt.
  Prompt() = default;
  Prompt(const Options& options, NodeBuilder& build, const Alphabet& alphabet);

  bool has_input() const { return has_input_; }
  // Each source's prompt, without the start and end labels that a dataset puts around a text. An input of the prompt
  // must be the last of `inputs`.
  LabelSequences read(const Inputs& inputs) const;

 private:
  bool has_input_ = false;
  std::vector<int32_t> fixed_labels_;
  int64_t num_labels_ = 0;
  std::optional<int64_t> bos_label_;
  std::optional<int64_t> eos_label_;
};

}  // namespace rtrain
