#pragma once

#include <string>
#include <string_view>

#include "base/value.h"

// JSON as Python's json module has it, with NaN, Infinity and -Infinity.
namespace rtrain {

// One line. An Array becomes nested lists, and bytes that are not UTF-8 become U+FFFD.
std::string to_json(const Value& value);
std::string to_indented_json(const Value& value);

// Throws an InputError with the offset; the caller adds the file and line.
Value parse_json(std::string_view text);

}  // namespace rtrain
