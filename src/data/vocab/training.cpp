#include "data/vocab/training.h"

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/rng.h"
#include "base/text.h"
#include "data/vocab/string_map.h"
#include "formats/literal.h"

namespace rtrain::vocab {
namespace {

MadeVocabulary count_labels(const Texts& texts, const VocabularyRequest& request) {
  const bool of_words = request.type == "words";
  StringMap<int64_t> counts;
  int64_t total = 0;
  texts([&](std::string_view text) {
    for (const std::string_view label : of_words ? split_words(text) : split_code_points(text)) {
      const auto found = counts.find(label);
      ++(found != counts.end() ? found->second : counts[std::string(label)]);
      ++total;
    }
  });
  if (total == 0) {
    throw InputError("the dataset's texts are all empty");
  }
  std::vector<std::string> labels{"<unk>", "<s>", "</s>"};
  std::vector<std::pair<int64_t, std::string>> by_rarity;
  for (const auto& [label, count] : counts) {
    if (std::ranges::count(labels, label) == 0) {
      by_rarity.emplace_back(-count, label);
    }
  }
  std::ranges::sort(by_rarity);
  int64_t left_out = 0;
  for (const auto& [rarity, label] : by_rarity) {
    if (-rarity >= request.least_count && (!request.size || std::ssize(labels) < *request.size)) {
      labels.push_back(label);
    } else {
      left_out -= rarity;
    }
  }
  log::info("{} of the {} {} in the texts become <unk>", left_out, total, request.type);

  std::string content = "{\n";
  for (size_t id = 0; id < labels.size(); ++id) {
    content += fmt::format("{}: {},\n", string_literal(labels[id]), id);
  }
  return {content + "}\n", std::ssize(labels),
          std::string(of_words ? "" : "class: CharacterTargets, ") +
              "vocab_file: {}, unknown_label: <unk>, bos_label: <s>, eos_label: </s>"};
}

// An even sample of the texts, since the trainer holds them all in memory many times over.
std::vector<std::string> sample_texts(const Texts& texts) {
  constexpr int64_t kMostTexts = 2'000'000;
  std::vector<std::string> sample;
  int64_t seen = 0;
  Rng rng(0);
  texts([&](std::string_view text) {
    if (seen++ < kMostTexts) {
      sample.emplace_back(text);
    } else if (const int64_t place = rng.between(0, seen - 1); place < kMostTexts) {
      sample[place] = text;
    }
  });
  if (seen > kMostTexts) {
    log::info("the pieces are learnt from {} of the {} texts", kMostTexts, seen);
  }
  return sample;
}

MadeVocabulary train_pieces(const Texts& texts, const VocabularyRequest& request) {
  if (!request.size || request.least_count != 1) {
    throw InputError("--type {} needs --size, and takes no --min-count", request.type);
  }
  // Texts stay as they are written, so that a hypothesis can equal its reference. The number of threads would change
  // the result.
  const std::string flags = fmt::format(
      "--model_type={} --vocab_size={} --hard_vocab_limit=false --character_coverage=1 "
      "--normalization_rule_name=identity "
      "--max_sentence_length=1000000 --num_threads=4",
      request.type, std::min<int64_t>(*request.size, 1 << 30));
  sentencepiece::SetMinLogLevel(2);
  std::string model;
  if (const auto status = sentencepiece::SentencePieceTrainer::Train(flags, sample_texts(texts), &model);
      !status.ok()) {
    const std::string_view message = status.message();
    throw InputError("SentencePiece cannot learn {} pieces from these texts: {}", *request.size,
                     trim(message.substr(message.rfind(']') + 1)));
  }
  sentencepiece::SentencePieceProcessor made;
  made.LoadFromSerializedProto(model).IgnoreError();
  return {model, made.GetPieceSize(), "class: SentencePieces, model_file: {}"};
}

}  // namespace

MadeVocabulary train_vocabulary(const Texts& texts, const VocabularyRequest& request) {
  const bool is_counted = request.type == "words" || request.type == "characters";
  return is_counted ? count_labels(texts, request) : train_pieces(texts, request);
}

}  // namespace rtrain::vocab
