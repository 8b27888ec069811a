#pragma once

#include <string>
#include <string_view>

#include "data/dataset.h"

// Tells whether two vocabularies or corpora are the same. Fingerprints are 16 hexadecimal digits, and never change
// between versions.
namespace rtrain {

// Of the labels in their order.
std::string fingerprint_of(const Vocabulary& vocabulary);
// Of the content that the corpus had when it was opened, wherever its files lie and whatever their times are.
std::string fingerprint_of(const Corpus& corpus);

// A label that has different ids in the two is an InputError. Other differences get a warning, since a label may only
// be spelt otherwise. Messages start with `name_a`, so that should have the place in the config.
void check_same_labels(const Vocabulary& a, std::string_view name_a, const Vocabulary& b, std::string_view name_b);
// The same if both fields have a vocabulary, and the sizes, which others check, are equal.
void check_same_labels(const Field& a, std::string_view name_a, const Field& b, std::string_view name_b);

}  // namespace rtrain
