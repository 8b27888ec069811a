#include "search/prompt.h"

#include "search/nodes.h"

namespace rtrain {

Prompt::Prompt(const Options& options, NodeBuilder& build, const Alphabet& alphabet)
    : num_labels_(alphabet.size), bos_label_(alphabet.bos_label), eos_label_(alphabet.end) {
  const std::optional<Setting> setting = options.find("prompt");
  if (setting && setting->is_list()) {
    for (const int64_t label : setting->as<std::vector<int64_t>>()) {
      if (label < 0 || label >= num_labels_) {
        throw setting->error("{} is not one of the model's {} labels; use 0 to {}", label, num_labels_,
                             num_labels_ - 1);
      }
      fixed_labels_.push_back(int32_t(label));
    }
  } else if (setting) {
    const Spec spec = build.label_input("prompt");
    if (spec.nesting != 0 || !spec.frame_shape.empty() || spec.classes > num_labels_) {
      throw setting->error("expected whole sequences of the model's {} labels, found {}", num_labels_, spec.describe());
    }
    has_input_ = true;
  }
}

LabelSequences Prompt::read(const Inputs& inputs) const {
  LabelSequences prompts =
      has_input_ ? read_labels(inputs.back()) : LabelSequences(inputs.back().layout->size(), fixed_labels_);
  for (std::vector<int32_t>& prompt : prompts) {
    for (const int32_t label : prompt) {
      if (label < 0 || label >= num_labels_) {
        throw Error("a prompt holds the label {}, but the model's labels are 0 to {}", label, num_labels_ - 1);
      }
    }
    if (!prompt.empty() && prompt.back() == eos_label_) {
      prompt.pop_back();
    }
    if (!prompt.empty() && prompt.front() == bos_label_) {
      prompt.erase(prompt.begin());
    }
  }
  return prompts;
}

}  // namespace rtrain
