#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "base/path.h"
#include "formats/pickle_graph.h"

namespace rtrain {

// What surrounds the pickle of torch.save: a zip archive, or in the legacy format from before PyTorch 1.6 the storages
// one after the other. The pickle names each storage by a key.
class TorchContainer {
 public:
  // Tells the two by the first bytes.
  static std::shared_ptr<const TorchContainer> open(const Path& file);
  virtual ~TorchContainer() = default;

  virtual const PickleGraph& pickle() const = 0;
  // In bytes.
  virtual int64_t storage_size(const std::string& key) const = 0;
  // Compares the storage's checksum, if the file has any.
  virtual void verify(const std::string& key) const = 0;
  virtual void read(const std::string& key, int64_t offset, std::span<std::byte> target) const = 0;
};

}  // namespace rtrain
