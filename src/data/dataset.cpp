#include "data/dataset.h"
#include "data/provenance.h"

namespace rtrain {

int64_t Corpus::length(int64_t index, const std::string& key) const {
  Rng rng(0);
  return get(index, rng).data.at(key).length();
}

std::vector<std::string> Corpus::written_texts(int64_t /*index*/, const std::string& /*key*/) const { return {}; }

std::optional<Placement> Corpus::placement(int64_t /*index*/) const { return std::nullopt; }

Provenance Corpus::provenance() const { return {}; }

}  // namespace rtrain
