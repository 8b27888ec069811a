#include "data/rate_check.h"

#include <algorithm>

#include "base/text.h"
#include "data/audio_reader.h"
#include "data/recurring_warning.h"

namespace rtrain {

void check_rate(const std::string& subject, int64_t hertz, const ExpectedRate& expected) {
  if (hertz != expected.hertz) {
    const auto [low, high] = std::minmax(hertz, expected.hertz);
    warn_first_time("sample_rate", fmt::format("{} {}", low, high),
                    fmt::format("{0} is sampled at {1} Hz, but {2} is {3}; to convert it, give the dataset "
                                "audio: {{sample_rate: {3}, resample: true}}",
                                subject, hertz, expected.where, expected.hertz));
  }
}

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
    const std::string tag = excerpt(example.tag, 200);
    if (key.expected) {
      check_rate(fmt::format("sequence '{}'", tag), found->second, *key.expected);
    } else {
      key.expected = {found->second, fmt::format("that of '{}'", tag)};
    }
  }
}

}  // namespace rtrain
