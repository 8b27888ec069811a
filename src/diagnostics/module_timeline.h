#pragma once

#include <ATen/SequenceNumber.h>

#include <cstdint>
#include <iterator>
#include <map>
#include <string>
#include <vector>

#include "graph/context.h"

namespace rtrain {

// Remembers which module made each node of the backward pass, which knows them only by number.
class ModuleTimeline : public Observer {
 public:
  void enter(const std::string& path) override {
    running_.push_back(path);
    mark();
  }

  void leave(const std::string&, const at::Tensor&) override {
    running_.pop_back();
    mark();
  }

  // "" for a node made outside any module.
  std::string maker_of(uint64_t sequence_number) const {
    const auto after = makers_.upper_bound(sequence_number);
    return after == makers_.begin() ? "" : std::prev(after)->second;
  }

  void forget() {
    running_.clear();
    makers_.clear();
  }

 private:
  void mark() { makers_[at::sequence_number::peek()] = running_.empty() ? "" : running_.back(); }

  std::vector<std::string> running_;
  std::map<uint64_t, std::string> makers_;
};

}  // namespace rtrain
