#include <ATen/core/grad_mode.h>
#include <ATen/ops/stack.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "graph/decoder.h"
#include "ops/transfer.h"
#include "search/labels.h"
#include "search/nodes.h"

namespace rtrain {
namespace {

// A label, or a mapping with named labels under `among`, of which `choice` may name one.
std::vector<int64_t> read_candidates(const Setting& setting, int64_t size) {
  if (!setting.is_map()) {
    return {read_label(setting, size)};
  }
  const Options among = setting.options().child("among");
  const std::vector<std::string> names = among.keys();
  if (names.empty()) {
    throw among.setting().error("needs at least one label");
  }
  std::vector<int64_t> labels(names.size());
  std::ranges::transform(names, labels.begin(),
                         [&](const std::string& name) { return read_label(among.at(name), size); });
  const std::optional<Setting> choice = setting.options().find("choice");
  if (!choice) {
    return labels;
  }
  const auto chosen = std::ranges::find(names, choice->as<std::string>());
  if (chosen == names.end()) {
    throw choice->error("expected null or one of {}, found '{}'", fmt::join(names, ", "),
                        excerpt(choice->as<std::string>()));
  }
  return {labels[chosen - names.begin()]};
}

// The labels that tell a decoder what to do, such as a language and a task. The decoder picks those that the config
// leaves open, so the same node serves as its prompt in a search and as the start of its input in training.
class ChooseLabels final : public Node {
 public:
  ChooseLabels(const Options& options, NodeBuilder& build) {
    const Spec encoder = build.dense_sequence_input("encoder");
    build.decoder_later(options.at("decoder"), decoder_);
    Spec result = build.peek(options.at("vocab_of"));
    if (!result.label_name || encoder.nesting != 0) {
      throw options.error("vocab_of", "expected a data key with a vocabulary, and an encoder of whole sequences");
    }
    candidates_.push_back({required_label(options, "bos_label", *result.classes, result.bos_label)});
    for (const Setting& item : options.at("labels").items()) {
      candidates_.push_back(read_candidates(item, *result.classes));
    }
    build.output(result);
  }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    const at::NoGradGuard no_gradients;
    const Layout& sources = *inputs[0].layout;
    // A choice is made without dropout.
    Context evaluating = context;
    evaluating.training = false;
    std::unique_ptr<DecoderState> state;
    // Each has one label for each sequence.
    std::vector<at::Tensor> columns;
    int64_t columns_read = 0;
    for (const std::vector<int64_t>& labels : candidates_) {
      const at::Tensor among = to_device(labels, sources.device());
      if (labels.size() == 1) {
        columns.push_back(among.expand({sources.size()}));
        continue;
      }
      if (!state) {
        state = decoder_->start(sources.size(), inputs.data(), evaluating);
      }
      const Sequences unread = from_columns(columns, std::exchange(columns_read, std::ssize(columns)), sources);
      const at::Tensor hidden = decoder_->advance(unread, *state, evaluating).unflatten(0, {sources.size(), -1});
      const at::Tensor logits = decoder_->logits(hidden.select(1, -1).contiguous(), evaluating);
      columns.push_back(among.index_select(0, logits.index_select(1, among).argmax(1)));
    }
    return {from_columns(columns, 1, sources)};
  }

 private:
  static Sequences from_columns(const std::vector<at::Tensor>& columns, int64_t first, const Layout& sources) {
    const int64_t count = std::ssize(columns) - first;
    return {at::stack(columns, 1).narrow(1, first, count).contiguous().flatten(),
            sources.with_lengths(Lengths(sources.size(), count))};
  }

  const Decoder* decoder_ = nullptr;
  // For each place, from the start label's on.
  std::vector<std::vector<int64_t>> candidates_;
};

}  // namespace

void register_choose_labels(Registry& registry) { registry.add<NodeClass>("choose_labels", maker_of<ChooseLabels>()); }

}  // namespace rtrain
