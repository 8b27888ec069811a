#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

#include "checkpoint/preload.h"
#include "checkpoint/tensor_transform.h"
#include "formats/lazy_value.h"
#include "graph/network.h"

namespace rtrain {

// What one file has for the parameters of a network. The constructors match names and check all shapes, and read no
// tensor. A mismatch is an InputError.
class WeightSource {
 public:
  // Matches tensors and parameters by name. `description` starts the messages.
  WeightSource(const std::vector<NamedParameter>& parameters, const LazyTensors& tensors,
               const std::string& description);
  // Opens the entry's file, and applies its prefix, its lists of names to ignore and its var_name_mapping.
  WeightSource(const std::vector<NamedParameter>& parameters, const Preload& preload);

  bool supplies(const NamedParameter& named) const { return transform_of(named) != nullptr; }
  // For a parameter that it supplies. The tensor has the type that it has in the file, and may have any strides.
  at::Tensor read(const NamedParameter& named) const;

 private:
  void apply_rules(const std::vector<std::string>& names, const Preload& preload);
  void check_shapes(const std::vector<NamedParameter>& parameters, const std::string& description) const;
  const TensorTransform* transform_of(const NamedParameter& named) const;

  // By the name in the file, with the prefix.
  std::map<std::string, std::shared_ptr<const LazyTensor>> tensors_;
  // By the name in the model.
  std::map<std::string, TensorTransform> transforms_;
};

}  // namespace rtrain
