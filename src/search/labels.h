#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "graph/node.h"
#include "search/scorer.h"

// The options that say which label is which.
namespace rtrain {

// A label of a model that has `size` of them. A missing key gives the fallback, and null gives nothing.
std::optional<int64_t> optional_label(const Options& options, std::string_view key, int64_t size,
                                      std::optional<int64_t> fallback);
int64_t required_label(const Options& options, std::string_view key, int64_t size, std::optional<int64_t> fallback);
// Like required_label, but null gives nothing.
std::optional<int64_t> label_unless_null(const Options& options, std::string_view key, int64_t size,
                                         std::optional<int64_t> fallback);
int64_t read_label(const Setting& setting, int64_t size);
// One label or a list; none if the key is missing or null.
std::vector<int64_t> read_label_list(const Options& options, std::string_view key, int64_t size);

// `spec` is that of the option `from`.
void require_ctc_logits(const Options& options, const Spec& spec);
// The option `blank_index`, which is the last label by default. The graph compares it with the loss's.
int64_t blank_label(const Options& options, NodeBuilder& build, int64_t size);

// An alphabet without an end. Its vocabulary and its start and end labels are those of the option `vocab_of`.
Alphabet read_alphabet(const Options& options, NodeBuilder& build, int64_t size);
// The alphabet of the decoder that `from` names, with the options `bos_label` and `eos_label`.
Alphabet read_decoder_alphabet(const Options& options, NodeBuilder& build);

// For each label of the alphabet, its number in the model that `from` names, which has `size` labels and ends with
// `own_end`.
std::vector<int64_t> model_labels(const Options& options, const Alphabet& alphabet, int64_t size,
                                  std::optional<int64_t> own_end);

}  // namespace rtrain
