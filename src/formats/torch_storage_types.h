#pragma once

#include <array>
#include <string_view>

#include "base/array.h"

namespace rtrain {

struct TorchStorageType {
  std::string_view global;
  DType dtype;
};

// Newer types have no storage class: their tensors name a dtype and lie in untyped bytes.
constexpr std::string_view kUntypedStorage = "torch.storage.UntypedStorage";

constexpr std::array<TorchStorageType, 10> kTorchStorageTypes{{{"torch.FloatStorage", DType::float32},
                                                               {"torch.DoubleStorage", DType::float64},
                                                               {"torch.HalfStorage", DType::float16},
                                                               {"torch.BFloat16Storage", DType::bfloat16},
                                                               {"torch.LongStorage", DType::int64},
                                                               {"torch.IntStorage", DType::int32},
                                                               {"torch.ShortStorage", DType::int16},
                                                               {"torch.CharStorage", DType::int8},
                                                               {"torch.ByteStorage", DType::uint8},
                                                               {"torch.BoolStorage", DType::boolean}}};

}  // namespace rtrain
