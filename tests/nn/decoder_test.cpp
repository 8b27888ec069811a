#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/rng.h"
#include "ops/paths.h"
#include "ops/transfer.h"
#include "support/network.h"

namespace rtrain {
namespace {

using Catch::Matchers::ContainsSubstring;
using test::CloseTo;

constexpr int64_t kTargetLabels = 7;

// Feeds labels to a model a few at a time, as a search would. Each sequence has a second hypothesis that gets other
// labels and is then dropped, the two change places in every step, some wait, and sequences leave when they end.
class Stepped final : public Node {
 public:
  Stepped(const Options& options, NodeBuilder& build) : decoder_(build.decoder(options.at("model"))) {
    build.output(build.label_input("from").with_dim(decoder_->num_labels()));
    build.memory_of(options.at("model"));
  }

  Outputs forward(const Inputs& inputs, Context& context) const override {
    const Layout& layout = *inputs[0].layout;
    const auto state = decoder_->start(layout.size(), inputs.size() > 1 ? &inputs[1] : nullptr, context);
    const auto* all_labels = inputs[0].values.const_data_ptr<int64_t>();
    std::vector<std::vector<at::Tensor>> logits(layout.size());
    Lengths fed(layout.size());
    std::map<int64_t, int64_t> hypothesis_of;
    for (int64_t i = 0; i < layout.size(); ++i) {
      hypothesis_of[i] = i;
    }
    Rng rng(1);
    for (int64_t step = 0; !hypothesis_of.empty(); ++step) {
      std::vector<int64_t> parents;
      std::vector<int64_t> labels;
      Lengths counts;
      for (auto& [sequence, hypothesis] : hypothesis_of) {
        parents.insert(parents.end(), 2, hypothesis);
        hypothesis = std::ssize(counts) + step % 2;
        while (counts.size() < parents.size()) {
          const bool is_kept = std::ssize(counts) == hypothesis;
          const int64_t wanted = step % 5 == sequence ? 11 : rng.between(0, 2);
          counts.push_back(std::min(wanted, layout.lengths()[sequence] - fed[sequence]));
          for (int64_t t = 0; t < counts.back(); ++t) {
            labels.push_back((all_labels[layout.offsets()[sequence] + fed[sequence] + t] + (is_kept ? 0 : 1)) %
                             kTargetLabels);
          }
        }
      }
      state->select(parents);
      const LayoutPtr fresh = Layout::make(counts, at::kCPU);
      if (fresh->rows() > 0) {
        const at::Tensor hidden = decoder_->advance({to_device(labels, at::kCPU), fresh}, *state, context);
        const Sequences results = {decoder_->logits(hidden, context), fresh};
        for (const auto& [sequence, hypothesis] : hypothesis_of) {
          logits[sequence].push_back(results.select(hypothesis).values);
          fed[sequence] += counts[hypothesis];
        }
      }
      std::erase_if(hypothesis_of,
                    [&](const auto& entry) { return fed[entry.first] == layout.lengths()[entry.first]; });
    }
    std::vector<at::Tensor> in_order;
    for (const std::vector<at::Tensor>& pieces : logits) {
      in_order.insert(in_order.end(), pieces.begin(), pieces.end());
    }
    return {inputs[0].with_values(at::cat(in_order))};
  }

 private:
  std::shared_ptr<const Decoder> decoder_;
};

test::TestNetwork with_model(const std::string& nodes) {
  return {R"(
network:
  encoder: {class: linear, from: data, out_dim: 5}
  stepped: {class: stepped, from: classes, model: model}
  )" + nodes,
          {{"data", test::dense(3)}, {"classes", test::labels(kTargetLabels)}},
          [](Registry& classes) { classes.add<NodeClass>("stepped", maker_of<Stepped>()); }};
}

std::string decoder_with(const std::string& options) {
  return "model: {class: transformer_decoder, from: classes, model_dim: 8, num_heads: 2, num_layers: 2, " + options +
         "}";
}

std::string chain_with(int direction) {
  return fmt::format(R"(embedded: {{class: embedding, from: classes, out_dim: 4}}
  first:   {{class: lstm, from: embedded, out_dim: 5}}
  dropped: {{class: dropout, from: first, drop_prob: 0.3}}
  second:  {{class: lstm, from: dropped, out_dim: 3, direction: {}}}
  normed:  {{class: layer_norm, from: second}}
  logits:  {{class: linear, from: normed, out_dim: dim(classes)}}
  model:   {{class: log_softmax, from: logits}})",
                     direction);
}

NamedSequences sentence_pairs() {
  return {{"data", test::random_sequences({.lengths = {4, 2, 0, 9, 1}})},
          {"classes", test::random_labels({3, 0, 5, 19, 1}, kTargetLabels)}};
}

TEST_CASE("a model gives the same logits a few labels at a time as for whole sequences") {
  const std::string model =
      GENERATE(decoder_with("encoder: encoder"), decoder_with("embed_dim: 6, logits_with_bias: true"),
               decoder_with("pos_enc: null, norm: rms_norm, ff: feed_forward_gated, encoder: encoder, "
                            "layer: {self_att: rotary_pos_causal_self_attention, cross_att: {num_heads: 4}}"),
               decoder_with("pos_enc: null, layer: {self_att: {class: rotary_pos_causal_self_attention, num_heads: 4, "
                            "num_kv_heads: 2, head_dim: 16, qk_norm: rms_norm, rotary: {pairing: halves}}}"),
               decoder_with("encoder: encoder, norm_first: false, "
                            "pos_enc: {class: learned_positional_encoding, max_length: 19}, "
                            "layer: {self_att: {head_dim: 8, window: {left: 4}, relative_bias: {num_buckets: 4}}, "
                            "cross_att: {head_dim: 8, num_kv_heads: 1, separate_qkv: true}}"),
               chain_with(1));
  const bool in_bfloat16 = GENERATE(false, true);
  const bool on_plain_paths = GENERATE(false, true);
  CAPTURE(model, in_bfloat16, on_plain_paths);
  const test::TestNetwork net = with_model(model);
  const c10::NoGradGuard evaluation;
  const Sequences whole = net.run(sentence_pairs(), "model");
  Context context;
  context.compute_type = in_bfloat16 ? at::kBFloat16 : at::kFloat;
  std::optional<ops::PlainPaths> plain;
  if (on_plain_paths) {
    plain.emplace();
  }

  CHECK_THAT(net.run(sentence_pairs(), "stepped", context), CloseTo(whole, in_bfloat16 ? 0.2 : 1e-4));
}

TEST_CASE("a sequence or hypothesis beyond the learned positions fails, with the limit") {
  const test::TestNetwork net =
      with_model(decoder_with("pos_enc: {class: learned_positional_encoding, max_length: 18}"));
  const c10::NoGradGuard evaluation;
  CHECK_THROWS_WITH(net.run(sentence_pairs(), GENERATE("model", "stepped")),
                    ContainsSubstring("19 frames is longer than the 18 positions that model.pos_enc has learned"));
}

TEST_CASE("the nodes of a borrowed chain belong to the plan") {
  CHECK(with_model(chain_with(1))->plan(false, {"stepped"}).nodes() ==
        std::set<std::string>{"stepped", "embedded", "first", "dropped", "second", "normed", "logits", "model"});
}

TEST_CASE("the node that lends its embedding to a borrowed decoder belongs to the plan") {
  const std::string owner = "\n  owner: {class: transformer_encoder, from: classes, model_dim: 8, num_layers: 1}";
  CHECK(with_model(decoder_with("embedding_of: owner") + owner)->plan(false, {"stepped"}).nodes() ==
        std::set<std::string>{"stepped", "model", "owner"});
}

TEST_CASE("a model that cannot predict one label at a time is refused, with the reason") {
  CHECK_THROWS_WITH(with_model(chain_with(-1)), ContainsSubstring("'second' (lstm) looks ahead"));
  CHECK_THROWS_WITH(with_model("model: {class: relu, from: encoder}"), ContainsSubstring("starts at 'data'"));
  CHECK_THROWS_WITH(with_model("model: {class: concat, from: [encoder, encoder]}"),
                    ContainsSubstring("'model' (concat) is not such a node"));
  CHECK_THROWS_WITH(with_model(decoder_with("layer: {self_att: self_attention}")),
                    ContainsSubstring("would see the labels that it is to predict"));
}

TEST_CASE("each piece of a nested input attends to its owner's encoder output") {
  const test::TestNetwork net = test::network(R"(
pieces: {class: chunk, from: classes, chunk_size: 4, chunk_step: 4}
out: {class: transformer_decoder, from: pieces, encoder: data, model_dim: 8, num_heads: 2, num_layers: 2})",
                                              {{"data", test::dense(3)}, {"classes", test::labels(kTargetLabels)}});
  const NamedSequences data = sentence_pairs();
  const Sequences pieces = net.run(data, "pieces");
  const Sequences together = net.run(data, "out");

  REQUIRE(pieces.layout->size() == 10);
  for (int64_t i = 0; i < pieces.layout->size(); ++i) {
    const NamedSequences alone = {{"data", data.at("data").select(pieces.layout->nesting().owners[i])},
                                  {"classes", pieces.select(i)}};
    CHECK_THAT(together.select(i), CloseTo(net.run(alone, "out"), 1e-4));
  }
}

// Notes what each module gives.
class Recorder final : public Observer {
 public:
  void enter(const std::string& /*path*/) override {}
  void leave(const std::string& path, const at::Tensor& result) override { results.emplace(path, result); }

  bool saw_logits() const {
    return std::ranges::any_of(
        results, [](const auto& entry) { return entry.second.dim() == 2 && entry.second.size(1) == kTargetLabels; });
  }

  std::multimap<std::string, at::Tensor> results;
};

TEST_CASE("an output layer that only a loss reads is fused with it, to the same loss and gradients") {
  const std::string model =
      GENERATE(decoder_with("encoder: encoder"), decoder_with("share_embedding: false, logits_with_bias: true"),
               std::string("embedded: {class: embedding, from: classes, out_dim: 4}\n"
                           "  model: {class: linear, from: embedded, out_dim: dim(classes)}"));
  CAPTURE(model);
  const auto train = [&](const std::vector<std::string>& also_wanted, bool expects_logits) {
    const test::TestNetwork net = with_model(
        model + "\nlosses:\n  ce: {class: cross_entropy, from: model, target: classes, label_smoothing: 0.2}");
    Recorder recorder;
    Context context;
    context.observer = &recorder;
    const at::Tensor sum = net->run(net->plan(true, also_wanted), sentence_pairs(), context).losses.at(0).sum;
    CHECK(recorder.saw_logits() == expects_logits);
    (0.5 * sum).backward();

    std::map<std::string, at::Tensor> results = {{"loss", sum}};
    for (const NamedParameter& named : net->parameters()) {
      if (named.parameter->value.grad().defined()) {
        results[named.name] = named.parameter->value.grad();
      }
    }
    return results;
  };

  const auto fused = train({}, false);
  const auto plain = train({"model"}, true);
  REQUIRE(fused.size() > 2);
  for (const auto& [name, expected] : plain) {
    INFO(name);
    CHECK_THAT(fused.at(name), CloseTo(expected, 1e-4));
  }
}

TEST_CASE("observers see each sub-module once under its path, and in bfloat16 it gives values of that type") {
  const test::TestNetwork net = with_model(decoder_with("encoder: encoder"));
  Recorder recorder;
  Context context;
  context.observer = &recorder;
  context.compute_type = at::kBFloat16;
  CHECK(net.run(sentence_pairs(), "model", context).values.scalar_type() == at::kFloat);

  for (const char* path :
       {"encoder", "model", "model.input_embedding", "model.layers.1", "model.layers.1.self_att",
        "model.layers.0.cross_att.kv", "model.layers.0.ff", "model.final_layer_norm", "model.logits"}) {
    INFO(path);
    REQUIRE(recorder.results.count(path) == 1);
    CHECK(recorder.results.find(path)->second.scalar_type() == at::kBFloat16);
  }
}

TEST_CASE("a loss that is only reported has no gradient, and another one on the same logits has") {
  const test::TestNetwork net = with_model(decoder_with("share_embedding: false") + R"(
losses:
  watched: {class: cross_entropy, from: model, target: classes, as_error: true}
  trained: {class: cross_entropy, from: model, target: classes})");
  Context context;
  context.compute_type = at::kBFloat16;
  const std::vector<LossValue> losses = net.losses(sentence_pairs(), context);

  CHECK_FALSE(losses.at(0).sum.requires_grad());
  losses.at(1).sum.backward();
  CHECK(net.parameter("model.logits.weight").grad().defined());
}

TEST_CASE("an embedding shared with the encoder is one parameter with three names") {
  const auto build = [](int64_t source_labels) {
    return test::network(R"(
encoder: {class: transformer_encoder, from: data, model_dim: 4, num_layers: 1, num_heads: 2}
out: {class: transformer_decoder, from: classes, encoder: encoder, embedding_of: encoder, model_dim: 4, num_layers: 1, num_heads: 2})",
                         {{"data", test::labels(source_labels)}, {"classes", test::labels(5)}});
  };
  const test::TestNetwork net = build(5);
  const auto shared = std::ranges::find(net->parameters(), "encoder.input_embedding.weight", &NamedParameter::name);
  CHECK(std::set(shared->aliases.begin(), shared->aliases.end()) ==
        std::set<std::string>{"out.input_embedding.weight", "out.logits.weight"});
  CHECK_THROWS_WITH(build(6), ContainsSubstring("embeds 5 labels in 4 features"));
}

}  // namespace
}  // namespace rtrain
