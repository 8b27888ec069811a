#pragma once

#include <map>
#include <string>
#include <string_view>

namespace rtrain {

// The text of each file in templates/, by its name without the ending.
const std::map<std::string, std::string_view>& template_files();

}  // namespace rtrain
