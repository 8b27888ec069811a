#include <algorithm>

#include "data/datasets/dialogue.h"
#include "data/datasets/line_corpus.h"

namespace rtrain::datasets {
namespace {

using LabelIds = std::vector<int32_t>;

Schema prompt_schema(const VocabularyPtr& vocab) {
  const Field labels = Field::labels(vocab);
  return {{"data", labels}, {"previous", labels}, {"classes", labels}, {"positions", Field{.dtype = DType::int32}}};
}

bool is_json_file(Path file) {
  if (file.extension() == ".gz") {
    file.replace_extension();
  }
  return file.extension() == ".jsonl" || file.extension() == ".json";
}

class PromptCorpus final : public LineCorpus {
 public:
  explicit PromptCorpus(const Options& options) : LineCorpus(options), vocab_(read_vocabulary(options.at("vocab"))) {
    if (!vocab_->bos_id() || !vocab_->eos_id()) {
      throw options.error("vocab", "needs a bos_label and an eos_label, which start and end each sequence");
    }
    if (options.find("chat")) {
      chat_.emplace(options.child("chat"));
    }
  }

  Schema schema() const override { return prompt_schema(vocab_); }

  Example get(int64_t index, Rng& rng) const override {
    return read_line(index, [&](const std::string& line) { return encode(index, dialogue_in(index, line), rng); });
  }

  std::vector<std::string> written_texts(int64_t index, const std::string& key) const override {
    const Dialogue dialogue = read_line(index, [&](const std::string& line) { return dialogue_in(index, line); });
    return key == "classes" ? std::vector{dialogue.exchanges.back().answer} : std::vector<std::string>{};
  }

 private:
  Dialogue dialogue_in(int64_t index, const std::string& line) const {
    return read_dialogue(line, is_json_file(lines_.file_of(index)), chat_);
  }

  Example encode(int64_t index, const Dialogue& dialogue, Rng& rng) const {
    const bool is_chat = dialogue.answer_end.has_value();
    const std::string end = dialogue.answer_end.value_or("");
    LabelIds all = is_chat ? LabelIds{} : LabelIds{*vocab_->bos_id()};
    LabelIds targets, positions;
    int64_t last_answer_start = 0;
    std::string before;
    for (const auto& [prompt, answer] : dialogue.exchanges) {
      std::ranges::copy(tokens_after(before, prompt, rng), std::back_inserter(all));
      last_answer_start = std::ssize(all);
      LabelIds written = tokens_after(before + prompt, answer + end, rng);
      if (!is_chat) {
        written.push_back(*vocab_->eos_id());
      }
      for (const int32_t token : written) {
        positions.push_back(int32_t(all.size()) - 1);
        targets.push_back(token);
        all.push_back(token);
      }
      before = end;
    }
    // Plain text has no prompt, so a search goes on from all of it.
    const bool is_plain = !is_chat && dialogue.exchanges[0].prompt.empty();
    const LabelIds prompt(all.begin() + (is_chat ? 0 : 1), is_plain ? all.end() - 1 : all.begin() + last_answer_start);
    all.pop_back();
    return {tag(index),
            {{"data", Array::of(prompt)},
             {"previous", Array::of(std::move(all))},
             {"classes", Array::of(std::move(targets))},
             {"positions", Array::of(std::move(positions))}}};
  }

  // A tokenizer may treat the start of a text specially. So the two are encoded as one, unless a token would span both.
  LabelIds tokens_after(const std::string& before, const std::string& text, Rng& rng) const {
    if (!before.empty() && !vocab_->draws()) {
      const LabelIds start = tokens_of(before, rng);
      const LabelIds whole = tokens_of(before + text, rng);
      if (const auto [left, rest] = std::ranges::mismatch(start, whole); left == start.end()) {
        return {rest, whole.end()};
      }
    }
    return tokens_of(text, rng);
  }

  LabelIds tokens_of(const std::string& text, Rng& rng) const {
    const LabelIds with_affixes = vocab_->encode(text, &rng);
    const std::span<const int32_t> bare = vocab_->without_affixes(with_affixes);
    return {bare.begin(), bare.end()};
  }

  VocabularyPtr vocab_;
  std::optional<ChatFormat> chat_;
};

}  // namespace

SourcePtr make_prompts(const Options& options, const OrderingOptions& ordering) {
  return make_ordered(std::make_shared<PromptCorpus>(options), ordering);
}

std::optional<Schema> describe_prompts(const Options& options) {
  return prompt_schema(read_vocabulary(options.at("vocab")));
}

}  // namespace rtrain::datasets
