#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/path.h"
#include "data/batch.h"
#include "data/schema.h"

namespace rtrain {

// Writes sequences as HDFDataset reads them back, here and in RETURNN. The file appears on `commit`.
class HdfExampleWriter {
 public:
  HdfExampleWriter(const Path& file, const Schema& schema);
  ~HdfExampleWriter();

  void add(const Example& example);
  void commit();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rtrain
