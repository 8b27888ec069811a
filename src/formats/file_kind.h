#pragma once

#include <string>
#include <string_view>

#include "base/content_kind.h"
#include "base/path.h"

// What a file really is, for the message that refuses it.
namespace rtrain {

// As `kind_of_bytes`. Also empty for anything but a readable regular file.
std::string kind_of_file(const Path& file);

// Throws an InputError if the file is text, or of a known kind but `expected`, which is in the words of
// `kind_of_bytes`.
void refuse_other_kind(const Path& file, std::string_view expected);

}  // namespace rtrain
