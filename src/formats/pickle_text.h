#pragma once

#include <string>
#include <string_view>

#include "formats/pickle_graph.h"

// The lines in which a pickle of protocol 0 writes its values. One that is malformed is an InputError.
namespace rtrain {

// Unless it is a float, the line may be an integer, with or without Python 2's "L", or "01" and "00" for the booleans.
PickleObject pickled_number(std::string_view line, bool is_float);
// Python 2's `str`: the bytes in quotes, with backslash escapes.
std::string pickled_quoted_string(std::string_view line);
// Latin-1 with \u and \U escapes. The result is UTF-8.
std::string pickled_unicode(std::string_view line);

}  // namespace rtrain
