#pragma once

#include <string>

#include "pretrained/model_facts.h"

namespace rtrain {

// The model's config, from the template that is named after its `model_type`. templates/README.md says how to write
// one. A type or a value that no template supports is an InputError that names it.
std::string render_model_config(ModelFacts& facts);

}  // namespace rtrain
