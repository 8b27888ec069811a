#pragma once

#include "base/error.h"

namespace rtrain {

// Runs `action`, and puts what `where()` gives before the message of an InputError from it.
template <typename Where, typename Action>
decltype(auto) located(const Where& where, const Action& action) {
  try {
    return action();
  } catch (const InputError& error) {
    throw InputError("{}: {}", where(), error.what());
  }
}

}  // namespace rtrain
