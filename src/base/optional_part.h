#pragma once

#include <string>

namespace rtrain {

// The address of a symbol in an optional part of rtrain: a library that comes with the executable, and is loaded only
// when it is needed. If it cannot be loaded, an InputError says how to get it.
void* symbol_of_part(const std::string& part, const char* symbol);

}  // namespace rtrain
