#pragma once

#include <string>

#include "metrics/error_analysis.h"

// What `eval --errors` writes: the counts, the commonest errors, the worst sequences, and then all of them.
namespace rtrain {

std::string errors_as_text(const ErrorAnalysis& analysis, const std::string& title);
std::string errors_as_html(const ErrorAnalysis& analysis, const std::string& title);

// One line.
std::string summarize_errors(const ErrorAnalysis& analysis);

}  // namespace rtrain
