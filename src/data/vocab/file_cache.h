#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "base/path.h"
#include "formats/random_access_file.h"

namespace rtrain::vocab {

// Gives `Content(file)`, shared with whoever still uses the same file: a config names a vocabulary in each dataset.
template <typename Content>
std::shared_ptr<const Content> load_shared(const Path& file) {
  static std::mutex mutex;
  static std::map<Path, std::pair<FileVersion, std::weak_ptr<const Content>>> loaded;

  const FileVersion version = FileVersion::of(file);
  const std::scoped_lock lock(mutex);
  auto& [loaded_version, handle] = loaded[file];
  std::shared_ptr<const Content> content = handle.lock();
  if (!content || loaded_version != version) {
    content = std::make_shared<const Content>(file);
    loaded_version = version;
    handle = content;
  }
  return content;
}

}  // namespace rtrain::vocab
