#pragma once

#include "base/path.h"
#include "base/value.h"
#include "formats/lazy_value.h"

// Safetensors files, as a dict from name to tensor.
namespace rtrain {

// Reads only the header. A damaged one, or a file that is cut off, is an InputError that names the file.
// The dict also has the `extras` that the file was written with.
LazyValue open_safetensors(const Path& file);
inline Value read_safetensors(const Path& file) { return open_safetensors(file); }

// Atomic and synced, with one tensor in memory at a time. The format has no shared tensors, so each name gets a copy.
// `extras` are plain values by name, and go into the header's metadata.
void write_safetensors(const Path& file, LazyTensors tensors, const Value::Dict& extras = {});
inline void write_safetensors(const Path& file, const Value& dict) { write_safetensors(file, as_lazy_tensors(dict)); }

}  // namespace rtrain
