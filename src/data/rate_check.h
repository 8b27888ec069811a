#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "data/batch.h"
#include "data/schema.h"

namespace rtrain {

// Warns if `subject`, such as a sequence, has another rate than expected; once for each two rates.
void check_rate(const std::string& subject, int64_t hertz, const ExpectedRate& expected);

// Warns of recordings at another rate than the network expects, or else than those before them.
class RateCheck {
 public:
  explicit RateCheck(const Schema& schema);

  // Also fills in the rates that only the config knows, as for waveforms in an HDF file.
  void check(Example& example);

 private:
  struct Key {
    std::optional<int64_t> stated;
    std::optional<ExpectedRate> expected;
    // So that each other rate is reported once.
    std::set<int64_t> seen{};
  };

  std::map<std::string, Key> keys_;
};

}  // namespace rtrain
