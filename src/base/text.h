#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

// UTF-8 text. White space is what Python's str.split() splits at.
namespace rtrain {

// The offset of the first byte that is not UTF-8, or npos.
size_t find_invalid_utf8(std::string_view text);
// With U+FFFD in place of whatever is not UTF-8.
std::string replace_invalid_utf8(std::string_view text);
void append_utf8(std::string& text, char32_t code_point);

// These four take valid UTF-8.
size_t count_code_points(std::string_view text);
std::vector<std::string_view> split_code_points(std::string_view text);
std::vector<std::string_view> split_words(std::string_view text);
std::string_view trim(std::string_view text);
// Splits only at spaces and tabs, for files whose words may hold other white space. It replaces the `fields`.
void split_fields(std::string_view line, std::vector<std::string_view>& fields);

// At most about `limit` bytes of the text on one line, for a message.
std::string excerpt(std::string_view text, size_t limit = 60);

// Lines of columns, two spaces apart. `alignments` has a '<' or a '>' for each column.
using TableRow = std::vector<std::string>;
std::string as_table(const std::vector<TableRow>& rows, std::string_view alignments);

// The candidate that `word` is most likely a misspelling of, or "" if none is near.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);
// "; did you mean 'x'?", or "" if no candidate is near.
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace rtrain
