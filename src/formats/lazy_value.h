#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/value.h"

// Tensors that are read only when they are needed, so that a model never has to be in memory twice.
namespace rtrain {

struct LazyTensor {
  DType dtype;
  Shape shape;
  // Reads the elements anew at each call. A file that was written to since it was opened is an InputError.
  std::function<Array()> read;
  // The type in the file, if an Array has no such type; see formats/tensor_types.h. Otherwise empty.
  std::string foreign_type{};

  // Then the last axis has the real and the imaginary part.
  bool is_complex() const { return foreign_type.starts_with("complex"); }
  std::string type_name() const { return foreign_type.empty() ? std::string(name_of(dtype)) : foreign_type; }
};

// Names that stand for the same elements, such as those of a tied embedding, have the same pointer.
struct NamedLazyTensor {
  std::string name;
  std::shared_ptr<const LazyTensor> tensor;
};
using LazyTensors = std::vector<NamedLazyTensor>;

// The arrays of a dict that is in memory already. Entries of other kinds are left out.
LazyTensors as_lazy_tensors(const Value& dict);

// A Value whose tensors are lazy. Copies are cheap, and share what has been read. Not safe across threads.
class LazyValue {
 public:
  // An empty dict.
  LazyValue() : LazyValue(LazyTensors{}) {}
  // A dict of these tensors.
  explicit LazyValue(const LazyTensors& tensors);
  // `outline` has `placeholder(i)` wherever `tensors[i]` belongs.
  LazyValue(Value outline, std::vector<std::shared_ptr<const LazyTensor>> tensors);
  static Value placeholder(size_t index);

  // All lists, dicts and plain values. Each Array in it is only a placeholder for a tensor.
  const Value& outline() const;
  const std::shared_ptr<const LazyTensor>& tensor(const Value& placeholder) const;
  // The tensors of a dict in the outline. Entries of other kinds are left out.
  LazyTensors tensors_in(const Value& dict) const;

  // These work as those of a Value do. They read the tensors in what they give, and keep them in memory.
  const Value* find(const Value& key) const;
  const Value& at(const Value& key) const;
  operator const Value&() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace rtrain
