#pragma once

#include "base/path.h"
#include "base/value.h"

// Safetensors files, as a dict from name to Array.
namespace rtrain {

// A damaged file is an InputError that names it.
Value read_safetensors(const Path& file);

// Atomic and synced. The format cannot share, so tensors with the same elements are each written in full.
void write_safetensors(const Path& file, const Value& tensors);

}  // namespace rtrain
