#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/array.h"

namespace rtrain {

class Vocabulary;

// What is known of a value before any data flows.
struct Spec {
  // At run time floats are float32 or the 16-bit type of mixed precision, and integers are int64.
  enum class Kind { real, integer, boolean };

  // What a search adds to its labels. See search/hypotheses.h.
  struct Search {
    // What the output `frames` gives the place of: each label, or the stretch between two time stamps that it is in.
    enum class Frames { none, of_labels, of_segments };

    // The data key whose vocabulary gives the text; empty for none.
    std::string vocab_of{};
    // The names of the scores that the total is made of.
    std::vector<std::string> parts{};
    // The place of `max_seq_len`, if that can cut a hypothesis before its end. The search then has the output `cut`.
    std::string limit_where{};
    bool limit_is_default = false;
    // The origin of the lists, if the search only reorders them. It then has the output `index`.
    std::string reorders{};
    // Unless `none`, it has the outputs `frames` and `confidences`.
    Frames frames = Frames::none;
    // Whether its text is not that of its labels. It then has the outputs `text` and `word_ends`.
    bool has_words = false;
  };

  // Of a value with a label or the blank for each frame. Its node also has the output `scores`.
  struct Alignment {
    int64_t blank = 0;
    // The origin of the labels.
    std::string target{};
  };

  Kind kind = Kind::real;
  Shape frame_shape{};
  bool has_time = true;
  // Set for labels.
  std::optional<int64_t> classes{};
  // How many levels of chunks or hypotheses lie between a sequence of the batch and this value.
  int nesting = 0;
  std::optional<Search> search{};
  // For a data key with a vocabulary: the name of a label, and the start and end labels.
  std::function<std::string(int64_t)> label_name{};
  std::optional<int64_t> bos_label{};
  std::optional<int64_t> eos_label{};
  // The data key or node that gave the labels, logits or samples their meaning. The graph fills it in, and a node that
  // copies its input's spec passes it on.
  std::string origin{};
  std::optional<Alignment> alignment{};
  // Set along with `label_name`, except in the replay of a crash report.
  std::shared_ptr<const Vocabulary> vocabulary{};

  int64_t dim() const { return frame_shape.back(); }
  // What dim(KEY) gives.
  std::optional<int64_t> classes_or_dim() const { return classes || frame_shape.empty() ? classes : dim(); }
  // The same sequences as floats with `dim` features.
  Spec with_dim(int64_t dim) const { return {.frame_shape = {dim}, .has_time = has_time, .nesting = nesting}; }
  // "float [T, 80]", "labels(500) [T]"
  std::string describe() const;
};

using Specs = std::map<std::string, Spec>;

}  // namespace rtrain
