#pragma once

#include <string>
#include <string_view>

// Case and punctuation, as Unicode defines them. All of these take valid UTF-8.
namespace rtrain {

// Each code point by itself, so a final sigma is not told apart.
std::string to_lower_case(std::string_view text);
std::string to_upper_case(std::string_view text);

std::string without_punctuation(std::string_view text);

}  // namespace rtrain
