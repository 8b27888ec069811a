#pragma once

#include <vector>

#include "checkpoint/label_fingerprint.h"
#include "checkpoint/weight_source.h"

// What can be amiss with a file although its names and shapes fit.
namespace rtrain {

struct LoadPurpose {
  Vocabularies vocabularies{};
  // Then weights that do not quite fit may be meant as start values, and get a warning in place of an InputError.
  bool starts_training = false;
  // The parameters that training changes. If there is a checkpoint, no base can stand in for it on these.
  std::set<std::string> trained{};
  // Checks all, but gives no parameter its values.
  bool only_checks = false;
};

// Reports tensors that are left unused, tied, untied or converted, and labels that are not those of the config.
// `taken` are the parameters that get their values from this source.
void check_source(const WeightSource& source, const std::vector<NamedParameter>& taken, const LoadPurpose& purpose);

}  // namespace rtrain
