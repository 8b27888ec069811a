#include "search/labels.h"

#include <numeric>

namespace rtrain {

std::optional<int64_t> optional_label(const Options& options, std::string_view key, int64_t size,
                                      std::optional<int64_t> fallback) {
  const std::optional<int64_t> label = options.has(key) ? options.maybe<int64_t>(key) : fallback;
  if (label && (*label < 0 || *label >= size)) {
    throw options.error(key, "{} is not one of the model's {} labels; use 0 to {}", *label, size, size - 1);
  }
  return label;
}

int64_t required_label(const Options& options, std::string_view key, int64_t size, std::optional<int64_t> fallback) {
  const std::optional<int64_t> label = optional_label(options, key, size, fallback);
  if (!label) {
    throw options.error(key, "a label is needed here; give its number, or let vocab_of name a vocabulary that has it");
  }
  return *label;
}

std::optional<int64_t> label_unless_null(const Options& options, std::string_view key, int64_t size,
                                         std::optional<int64_t> fallback) {
  return options.has(key) ? optional_label(options, key, size, fallback) : required_label(options, key, size, fallback);
}

int64_t read_label(const Setting& setting, int64_t size) {
  const auto label = setting.as<int64_t>();
  if (label < 0 || label >= size) {
    throw setting.error("{} is not one of the model's {} labels; use 0 to {}", label, size, size - 1);
  }
  return label;
}

std::vector<int64_t> read_label_list(const Options& options, std::string_view key, int64_t size) {
  std::vector<int64_t> labels;
  if (const std::optional<Setting> list = options.find(key)) {
    for (const Setting& item : list->one_or_many()) {
      labels.push_back(read_label(item, size));
    }
  }
  return labels;
}

void require_ctc_logits(const Options& options, const Spec& spec) {
  if (spec.kind != Spec::Kind::real || !spec.has_time || spec.frame_shape.size() != 1 || spec.nesting != 0) {
    throw options.error("from", "expected the logits [T, labels] of whole sequences, found {}", spec.describe());
  }
}

int64_t blank_label(const Options& options, NodeBuilder& build, int64_t size) {
  const int64_t blank = optional_label(options, "blank_index", size, std::nullopt).value_or(size - 1);
  build.use_blank(options, blank);
  return blank;
}

Alphabet read_alphabet(const Options& options, NodeBuilder& build, int64_t size) {
  const std::optional<Setting> key = options.find("vocab_of");
  if (!key) {
    return {.size = size};
  }
  const Spec spec = build.peek(*key);
  if (!spec.label_name) {
    throw key->error("'{}' ({}) has no vocabulary; name a data key that has one", key->as<std::string>(),
                     spec.describe());
  }
  return {.size = size, .bos_label = spec.bos_label, .eos_label = spec.eos_label, .vocabulary = spec};
}

Alphabet read_decoder_alphabet(const Options& options, NodeBuilder& build) {
  Alphabet alphabet = read_alphabet(options, build, build.decoder(options.at("from"))->num_labels());
  alphabet.bos_label = optional_label(options, "bos_label", alphabet.size, alphabet.bos_label);
  alphabet.eos_label = optional_label(options, "eos_label", alphabet.size, alphabet.eos_label);
  alphabet.end = alphabet.eos_label;
  return alphabet;
}

std::vector<int64_t> model_labels(const Options& options, const Alphabet& alphabet, int64_t size,
                                  std::optional<int64_t> own_end) {
  if (size < alphabet.labels()) {
    throw options.error("from", "this model has {} labels, but the search has {}; they must share a vocabulary", size,
                        alphabet.labels());
  }
  std::vector<int64_t> labels(alphabet.size);
  std::iota(labels.begin(), labels.end(), 0);
  if (alphabet.end) {
    labels[*alphabet.end] = own_end.value();
  }
  return labels;
}

}  // namespace rtrain
