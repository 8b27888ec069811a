#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// What the bytes of a file really are, for the message that refuses them.
namespace rtrain {

// These functions look only at so many bytes of the start.
constexpr size_t kTellingBytes = 4096;

// Words to follow "it is", such as "a Parquet table". Empty for UTF-8 text and for what is not known.
std::string kind_of_bytes(std::string_view bytes);
// Throws an InputError if the bytes are of a known kind: "NAME: expected text, but it is a zip archive".
void refuse_known_kind(std::string_view bytes, std::string_view name, std::string_view expected);

// UTF-8 without zero bytes.
bool could_be_text(std::string_view bytes);
// Whether the text starts as RASR's XML corpus format does.
bool is_bliss_corpus(std::string_view text);

}  // namespace rtrain
