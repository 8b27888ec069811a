#pragma once

#include <ATen/core/ivalue.h>

#include <utility>

// Keeps any C++ value in an autograd context's saved_data.
namespace rtrain::ops {

template <typename T>
struct KeptValue final : torch::CustomClassHolder {
  explicit KeptValue(T kept) : value(std::move(kept)) {}
  T value;
};

template <typename T>
c10::IValue keep_value(T value) {
  return c10::IValue::make_capsule(c10::make_intrusive<KeptValue<T>>(std::move(value)));
}

template <typename T>
const T& kept_value(const c10::IValue& saved) {
  return static_cast<const KeptValue<T>&>(*saved.toCapsule()).value;
}

}  // namespace rtrain::ops
