#include "fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    try_input({reinterpret_cast<const char*>(data), size});
  } catch (const rtrain::InputError& error) {
    constexpr size_t kLongestMessage = 4000;
    require(std::string_view(error.what()).size() < kLongestMessage);
  }
  return 0;
}
