#pragma once

#include "base/path.h"
#include "base/value.h"

// The zip archives of torch.save. Tensors are Arrays; nothing in a file is ever executed.
namespace rtrain {

// A damaged file, one with a wrong checksum included, is an InputError that names it.
Value read_torch_file(const Path& file);

// Atomic and synced; torch.load(weights_only=True) opens it. Arrays with the same elements in memory share a storage.
void write_torch_file(const Path& file, const Value& value);

}  // namespace rtrain
