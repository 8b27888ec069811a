#pragma once

#include "base/path.h"
#include "base/value.h"
#include "formats/format_version.h"
#include "formats/safetensors.h"
#include "formats/torch_file.h"

namespace rtrain {

inline bool is_safetensors(const Path& file) { return file.extension() == ".safetensors"; }

// A file of torch.save, or safetensors if its name ends so.
inline Value read_checkpoint_file(const Path& file) {
  Value content = is_safetensors(file) ? read_safetensors(file) : read_torch_file(file);
  require_known_format(content, file);
  return content;
}

}  // namespace rtrain
