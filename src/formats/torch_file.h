#pragma once

#include "base/path.h"
#include "base/value.h"
#include "formats/lazy_value.h"

// The files of torch.save. Tensors are Arrays; nothing in a file is ever executed.
namespace rtrain {

// Compares all checksums, but keeps no tensor in memory. A damaged file is an InputError that names it.
LazyValue open_torch_file(const Path& file);
inline Value read_torch_file(const Path& file) { return open_torch_file(file); }

// Atomic and synced; torch.load(weights_only=True) opens it. Arrays with the same elements in memory share a storage.
void write_torch_file(const Path& file, const Value& value);

}  // namespace rtrain
