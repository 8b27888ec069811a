#include "data/rate_check.h"

#include <algorithm>

#include "base/text.h"
#include "data/audio_reader.h"
#include "data/recurring_warning.h"

namespace rtrain {

RateCheck::RateCheck(const Schema& schema) {
  for (const auto& [name, field] : schema) {
    if (field.audio) {
      keys_.emplace(name, Key{field.audio->sample_rate(), field.expected_rate});
    }
  }
}

void RateCheck::check(Example& example) {
  for (auto& [name, key] : keys_) {
    if (key.stated && example.data.at(name).length() > 0) {
      example.sample_rates.emplace(name, *key.stated);
    }
    const auto found = example.sample_rates.find(name);
    if (found == example.sample_rates.end() || !key.seen.insert(found->second).second) {
      continue;
    }
    const int64_t rate = found->second;
    if (!key.expected) {
      key.expected = {rate, fmt::format("that of '{}'", excerpt(example.tag, 200))};
    } else if (rate != key.expected->hertz) {
      const auto [low, high] = std::minmax(key.expected->hertz, rate);
      warn_first_time(
          "sample_rate", fmt::format("{} {}", low, high),
          fmt::format("sequence '{0}' is sampled at {1} Hz, but {2} is {3}; to convert it, give its dataset "
                      "audio: {{sample_rate: {3}, resample: true}}",
                      excerpt(example.tag, 200), rate, key.expected->where, key.expected->hertz));
    }
  }
}

}  // namespace rtrain
