#pragma once

#include <set>
#include <string>

namespace rtrain {

// A short list of dotted names for a message. Those below a prefix that none of the `others` has are put as one:
// "decoder.layers.1.*, output.bias".
std::string summarize_names(const std::set<std::string>& names, const std::set<std::string>& others);

}  // namespace rtrain
