#pragma once

#include <string>

#include "base/value.h"

// A report.json in words.
namespace rtrain {

// For the terminal: the cause first, and at most 25 lines.
std::string summarize_crash(const Value& report);

// report.txt
std::string describe_crash(const Value& report);

}  // namespace rtrain
