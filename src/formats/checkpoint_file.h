#pragma once

#include "base/path.h"
#include "base/value.h"
#include "formats/format_version.h"
#include "formats/lazy_value.h"
#include "formats/safetensors.h"
#include "formats/torch_file.h"

namespace rtrain {

inline bool is_safetensors(const Path& file) { return file.extension() == ".safetensors"; }

// The name tells the format: safetensors, an index of shards (*.index.json), or else a file of torch.save.
// Damage that the format can show is an InputError here, before any tensor is kept in memory.
LazyValue open_checkpoint_file(const Path& file);

inline Value read_checkpoint_file(const Path& file) { return open_checkpoint_file(file); }

}  // namespace rtrain
