#pragma once

#include <map>
#include <string>
#include <tuple>

#include "base/value.h"

// What the tools of `rtrain checkpoint` share.
namespace rtrain {

inline const Value* find_entry(const Value& content, const char* key) {
  return content.is_dict() ? content.find(key) : nullptr;
}

// Tells for each tensor the first name under which the same elements stood.
class Aliases {
 public:
  const std::string& first_name(const std::string& name, const Array& tensor) {
    const void* identity = tensor.size() > 0 ? tensor.data() : &tensor;
    return names_.try_emplace({identity, tensor.dtype(), tensor.shape()}, name).first->second;
  }

 private:
  std::map<std::tuple<const void*, DType, Shape>, std::string> names_;
};

}  // namespace rtrain
