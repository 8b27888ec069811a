#include "data/dataset.h"

namespace rtrain {

int64_t Corpus::length(int64_t index, const std::string& key) const {
  Rng rng(0);
  return get(index, rng).data.at(key).length();
}

}  // namespace rtrain
