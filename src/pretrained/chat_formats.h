#pragma once

#include <string>

#include "base/value.h"

namespace rtrain {

// The option `chat` of a PromptDataset for a model's chat template, or null if it has none of the known forms.
// A template is a program, so it is only searched for the texts that mark those forms, and never run.
Value recognize_chat_format(const std::string& chat_template);

}  // namespace rtrain
