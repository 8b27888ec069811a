#pragma once

#include "base/path.h"

// Keeps a file that the command line names as an output from replacing anything that the command did not make.
namespace rtrain {

enum class OutputKind {
  results,
  // May replace an older model file, unless that belongs to a run.
  model
};

// Throws an InputError if the file exists and is an input, a config, a checkpoint, a recording or a file of a run. A
// command may find further inputs while it works, so this is checked again when the file is opened and committed.
void guard_output(const Path& file, OutputKind kind = OutputKind::results);

// That later check. It passes any file that is not guarded.
void check_guarded_output(const Path& file);

}  // namespace rtrain
