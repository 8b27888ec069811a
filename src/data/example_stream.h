#pragma once

#include <memory>
#include <optional>

#include "data/dataset.h"
#include "data/loader.h"

namespace rtrain {

struct PlacedExample {
  Example example;
  // In the epoch's order.
  int64_t position = 0;
  int64_t corpus_index = 0;
};

// The sequences of one epoch, in order and checked against the schema.
// `request.threads` threads read them, of which the one that calls `next` is the first.
class ExampleStream {
 public:
  ExampleStream(Dataset& dataset, const LoadRequest& request);
  ~ExampleStream();

  const Epoch& epoch() const;
  int64_t size() const;
  // Nothing at the end. A failure is a SequenceError, thrown in its place.
  std::optional<PlacedExample> next();
  // Ends the stream early. Any thread may call this.
  void stop();

 private:
  class Readers;
  std::unique_ptr<Readers> readers_;
};

}  // namespace rtrain
