#include "base/text.h"

#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <memory>
#include <numeric>

#include "base/edit_distance.h"

namespace rtrain {
namespace {

bool is_space(char32_t c) {
  if (c < 0x80) {
    return (c >= 0x09 && c <= 0x0d) || (c >= 0x1c && c <= 0x20);
  }
  return c == 0x85 || c == 0xa0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200a) || c == 0x2028 || c == 0x2029 ||
         c == 0x202f || c == 0x205f || c == 0x3000;
}

// Control characters, line breaks, and the marks that reverse the direction of writing.
bool steers_display(char32_t c) {
  return c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

// The first position from `at` on where a character is white space, or is not.
const char* skip(const char* at, const char* end, bool space) {
  for (const char* next = at; at < end && is_space(utf8::unchecked::next(next)) == space;) {
    at = std::min(next, end);
  }
  return at;
}

}  // namespace

size_t find_invalid_utf8(std::string_view text) {
  // Most lines are ASCII, which is much quicker to check.
  const bool is_ascii = (std::accumulate(text.begin(), text.end(), 0, std::bit_or()) & 0x80) == 0;
  return is_ascii ? std::string_view::npos : utf8::find_invalid(text);
}

std::string replace_invalid_utf8(std::string_view text) {
  std::string result;
  utf8::unchecked::replace_invalid(text.begin(), text.end(), std::back_inserter(result));
  return result;
}

void append_utf8(std::string& text, char32_t code_point) { utf8::append(code_point, std::back_inserter(text)); }

size_t count_code_points(std::string_view text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xc0) != 0x80; });
}

std::vector<std::string_view> split_code_points(std::string_view text) {
  std::vector<std::string_view> parts;
  for (const char *at = text.data(), *end = at + text.size(); at < end;) {
    const char* start = at;
    utf8::next(at, end);
    parts.emplace_back(start, at);
  }
  return parts;
}

std::vector<std::string_view> split_words(std::string_view text) {
  std::vector<std::string_view> words;
  const char* end = text.data() + text.size();
  for (const char* at = skip(std::to_address(text.begin()), end, true); at < end; at = skip(at, end, true)) {
    const char* start = at;
    at = skip(at, end, false);
    words.emplace_back(start, at);
  }
  return words;
}

std::string_view trim(std::string_view text) {
  const char* end = text.data() + text.size();
  const char* start = skip(std::to_address(text.begin()), end, true);
  for (const char* before = end; start < end && is_space(utf8::unchecked::prior(before));) {
    end = before;
  }
  return {start, end};
}

void split_fields(std::string_view line, std::vector<std::string_view>& fields) {
  const auto is_gap = [](char c) { return c == ' ' || c == '\t'; };
  fields.clear();
  for (auto end = line.begin(); end != line.end();) {
    const auto start = std::find_if_not(end, line.end(), is_gap);
    end = std::find_if(start, line.end(), is_gap);
    if (start != end) {
      fields.emplace_back(start, end);
    }
  }
}

std::string excerpt(std::string_view text, size_t limit) {
  size_t size = std::min(limit, text.size());
  while (size > 0 && size < text.size() && (text[size] & 0xc0) == 0x80) {
    --size;
  }
  std::string result;
  const std::string valid = replace_invalid_utf8(text.substr(0, size));
  for (const char *at = valid.data(), *end = at + valid.size(); at < end;) {
    const char* start = at;
    if (const char32_t c = utf8::unchecked::next(at); !steers_display(c)) {
      result.append(start, at);
    } else {
      result += c < 0x100 ? fmt::format("\\x{:02x}", uint32_t{c}) : fmt::format("\\u{:04x}", uint32_t{c});
    }
  }
  return size < text.size() ? result + "..." : result;
}

std::string as_table(const std::vector<TableRow>& rows, std::string_view alignments) {
  std::vector<size_t> widths(alignments.size());
  for (const TableRow& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) {
      widths[i] = std::max(widths[i], row.at(i).size());
    }
  }
  std::string text;
  for (const TableRow& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) {
      text += alignments[i] == '<' ? fmt::format("{:<{}}  ", row[i], widths[i])
                                   : fmt::format("{:>{}}  ", row[i], widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  std::string best;
  int64_t least = std::max<int64_t>(2, std::ssize(word) / 3) + 1;
  for (const std::string& candidate : candidates) {
    int64_t distance = edit_distance(word.substr(0, 200), std::string_view(candidate));
    // Two swapped letters are one slip.
    if (distance == 2 && std::ranges::is_permutation(word, candidate)) {
      distance = 1;
    }
    if (distance < least) {
      least = distance;
      best = candidate;
    }
  }
  return best;
}

std::string suggestion(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string best = nearest(word, candidates);
  return best.empty() ? "" : fmt::format("; did you mean '{}'?", best);
}

}  // namespace rtrain
