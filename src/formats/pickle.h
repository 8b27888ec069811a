#pragma once

#include <string_view>

#include "base/path.h"
#include "base/value.h"

// Pickles of plain data, protocols 0 to 5. Tuples become lists. Nothing is ever executed.
namespace rtrain {

// Whether the name ends in .pkl or .pkl.gz.
bool is_pickle_name(const Path& file);

// A damaged pickle, or one that names a class or function, is an InputError that names the file.
Value read_pickle_file(const Path& file);
Value parse_pickle(std::string_view bytes, std::string_view name);

}  // namespace rtrain
