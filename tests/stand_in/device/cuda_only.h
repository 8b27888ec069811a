#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <string>
#include <string_view>
#include <vector>

namespace rtrain::stand_in {

// Those of one call of an operator, by the names in its schema.
class Arguments {
 public:
  Arguments(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> values) : schema_(schema), values_(values) {}

  const c10::IValue& operator[](std::string_view name) const {
    const std::optional<int> index = schema_.argumentIndexWithName(name);
    TORCH_CHECK(index, schema_.name(), " has no argument ", name);
    return values_[*index];
  }
  // Undefined for None.
  at::Tensor tensor(std::string_view name) const {
    const c10::IValue& value = (*this)[name];
    return value.isNone() ? at::Tensor() : value.toTensor();
  }

  const c10::FunctionSchema& schema() const { return schema_; }
  c10::ArrayRef<c10::IValue> values() const { return values_; }

 private:
  const c10::FunctionSchema& schema_;
  c10::ArrayRef<c10::IValue> values_;
};

// One for each return value of the schema.
using Results = std::vector<c10::IValue>;

struct CudaOnlyOptions {
  // The kernels that one call starts on a real GPU.
  int launches = 1;
  // The tensor arguments that may be on the host.
  std::vector<std::string> host_arguments = {};
};

// A constant of this type stands in for an operator that only CUDA has, or that behaves differently there. The function
// gets the device's tensors as host tensors on the same memory, and its results go to the device.
struct CudaOnly {
  using Function = Results (*)(const Arguments& arguments);

  // `name` is like "aten::mm.dtype".
  CudaOnly(const std::string& name, Function function, CudaOnlyOptions options = {});
};

}  // namespace rtrain::stand_in
