#include "nn/layers/dropout.h"

namespace rtrain {

double read_dropout_rate(const Options& options, std::string_view key, std::optional<double> fallback) {
  const double rate = options.between(key, 0, 1, fallback);
  if (rate == 1) {
    throw options.error(key, "a rate of 1 would drop everything; use a number below 1");
  }
  return rate;
}

}  // namespace rtrain
