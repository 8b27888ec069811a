#pragma once

#include <string>
#include <string_view>

#include "base/path.h"

// What a file really is, for the message that refuses it.
namespace rtrain {

// Words to follow "it is", such as "a Parquet table", from the start of a file. Empty for UTF-8 text and for what is
// not known.
std::string kind_of_bytes(std::string_view bytes);
// Also empty for anything but a readable regular file.
std::string kind_of_file(const Path& file);

// Throws an InputError if the bytes are of a known kind: "NAME: expected a recording, but it is a zip archive".
void refuse_known_kind(std::string_view bytes, std::string_view name, std::string_view expected);
// The same for a file, unless it is of the expected kind, and so is rather damaged.
void refuse_other_kind(const Path& file, std::string_view expected);

// Whether the text starts as RASR's XML corpus format does.
bool is_bliss_corpus(std::string_view text);

}  // namespace rtrain
