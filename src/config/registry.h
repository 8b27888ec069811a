#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "config/options.h"

namespace rtrain {

// The classes that a config can name in one place. `Maker` is usually a function.
template <typename Maker>
class Registry {
 public:
  void add(std::string name, Maker maker) {
    names_.push_back(std::move(name));
    makers_.push_back(std::move(maker));
  }

  const std::vector<std::string>& names() const { return names_; }

  // The entry that the key `class` names.
  const Maker& find(const Options& options, const std::optional<std::string>& fallback = std::nullopt) const {
    const std::string name = options.choice("class", names_, fallback);
    size_t index = 0;
    while (names_.at(index) != name) {
      ++index;
    }
    return makers_[index];
  }

 private:
  std::vector<std::string> names_;
  std::vector<Maker> makers_;
};

}  // namespace rtrain
