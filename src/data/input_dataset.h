#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/dataset.h"

// The sequences that `forward` reads.
namespace rtrain {

// For `--input`: lines of text ("-" is standard input) under the key `data`.
std::unique_ptr<Dataset> make_input_lines(const std::vector<std::string>& files, const Field& field);

// The sequences of another dataset, each once, in the order of the corpus. `inner` must outlive it.
std::unique_ptr<Dataset> in_corpus_order(Dataset& inner);

}  // namespace rtrain
