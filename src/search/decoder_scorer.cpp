#include <ATen/ops/full.h>

#include <algorithm>
#include <cmath>

#include "graph/decoder.h"
#include "ops/transfer.h"
#include "search/labels.h"
#include "search/scorer.h"

namespace rtrain {
namespace {

// The log-probabilities of a neural model of the next label: a language model, or a decoder with an encoder.
class DecoderScorer final : public Scorer {
 public:
  DecoderScorer(const Options& options, NodeBuilder& build, const Alphabet& alphabet)
      : decoder_(build.decoder(options.at("from"))) {
    const std::optional<Spec> memory = build.memory_of(options.at("from"));
    if (memory && memory->nesting != 0) {
      throw options.error("from", "its encoder runs on chunks or hypotheses; a search needs whole sequences");
    }
    has_memory_ = memory.has_value();

    const int64_t size = decoder_->num_labels();
    // A model of windows of running text has no start label, which the config must say with null.
    bos_ = options.has("bos_label") ? optional_label(options, "bos_label", size, std::nullopt)
                                    : required_label(options, "bos_label", size, alphabet.bos_label);
    std::optional<int64_t> eos;
    if (alphabet.end) {
      eos = required_label(options, "eos_label", size, alphabet.eos_label);
    }
    labels_ = model_labels(options, alphabet, size, eos);
    renumbers_ = size != alphabet.size || eos != alphabet.end;
  }

  bool has_input() const override { return has_memory_; }
  std::unique_ptr<Scoring> start(const Batch& batch, Context& context) const override {
    return std::make_unique<Steps>(*this, batch, context);
  }

 private:
  class Steps final : public Scoring {
   public:
    Steps(const DecoderScorer& model, const Batch& batch, Context& context)
        : model_(model),
          context_(context),
          state_(model.decoder_->start(batch.sources, batch.input, context)),
          columns_(to_device(model.labels_, batch.device)) {
      if (model.bos_) {
        last_ = at::full({batch.sources}, *model.bos_, columns_.options());
      }
    }

    at::Tensor scores() override {
      if (!last_.defined()) {
        const int64_t size = columns_.size(0);
        return at::full({1, size}, -std::log(double(size)), columns_.options().dtype(at::kFloat));
      }
      const Sequences labels{last_, Layout::make(Lengths(last_.size(0), 1), last_.device())};
      const at::Tensor log_probs =
          model_.decoder_->logits(model_.decoder_->advance(labels, *state_, context_), context_)
              .log_softmax(1, at::kFloat);
      return model_.renumbers_ ? log_probs.index_select(1, columns_) : log_probs;
    }

    void extend(const Extensions& next) override {
      state_->select(next.rows);
      std::vector<int64_t> labels(next.labels.size());
      std::ranges::transform(next.labels, labels.begin(), [&](int64_t label) { return model_.labels_.at(label); });
      last_ = to_device(std::move(labels), columns_.device());
    }

   private:
    const DecoderScorer& model_;
    Context& context_;
    std::unique_ptr<DecoderState> state_;
    at::Tensor columns_;
    // What the decoder reads next; undefined at the start of a model without a start label.
    at::Tensor last_;
  };

  std::shared_ptr<const Decoder> decoder_;
  bool has_memory_ = false;
  std::optional<int64_t> bos_;
  std::vector<int64_t> labels_;
  bool renumbers_ = false;
};

}  // namespace

std::unique_ptr<Scorer> make_decoder_scorer(const Options& options, NodeBuilder& build, const Alphabet& alphabet) {
  return std::make_unique<DecoderScorer>(options, build, alphabet);
}

}  // namespace rtrain
