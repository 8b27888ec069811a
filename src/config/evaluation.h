#pragma once

#include <string>
#include <vector>

#include "config/options.h"
#include "config/scope.h"

// From a scalar as it is written to the string, path or number that it means. Errors start with `where`.
namespace rtrain::config {

enum class UnknownNames { refuse, keep };

std::string evaluate_text(const Bound& scalar, const std::string& where, UnknownNames unknown = UnknownNames::refuse);
// Always absolute, so that it stays right when it is filled into a template.
Path evaluate_path(const Bound& scalar, const std::string& where);
double evaluate_number(const Bound& value, const std::string& where);
Formula compile_formula(const Bound& value, const std::string& where, const std::vector<std::string>& variables);

}  // namespace rtrain::config
