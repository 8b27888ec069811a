#pragma once

#include <string>
#include <vector>

#include "data/dataset.h"

// How a MetaDataset finds its sequences in a member, with the checks that the pairs are the right ones.
namespace rtrain::datasets {

struct NamedCorpus {
  const std::string& name;
  const Corpus& corpus;
};

// For each sequence of the join, its index in one member.
struct Pairing {
  // Empty if the two are the same, which costs no memory for a corpus of parallel lines.
  Indices indices;

  int64_t operator[](int64_t index) const { return indices.empty() ? index : indices[index]; }
};

// Messages start with `where`. A tag that the member lacks is an InputError.
Pairing pair_with_lead(NamedCorpus lead, NamedCorpus member, const std::string& where);
Pairing pair_with_list(const std::vector<std::string>& tags, NamedCorpus member, const std::string& where);

}  // namespace rtrain::datasets
