#pragma once

#include "base/path.h"

// The regular files that this process reads, so that no output replaces one. Safe across threads.
namespace rtrain {

// The readers of `config` and `formats` call this themselves.
void note_input_file(const Path& file);

// Whether the name leads to such a file, also through a link.
bool is_input_file(const Path& file);

}  // namespace rtrain
