#include "kernels/cpu/avx512.h"

#include <cstdlib>
#include <string_view>

namespace rtrain::kernels {

#if defined(__x86_64__)
bool has_avx512() {
  static const bool kIsAllowed = [] {
    const char* const most = std::getenv("ATEN_CPU_CAPABILITY");
    return most == nullptr || (most != std::string_view("avx2") && most != std::string_view("default"));
  }();
  return kIsAllowed && __builtin_cpu_supports("avx512f");
}

bool has_avx512_bfloat16() { return has_avx512() && __builtin_cpu_supports("avx512bf16"); }
#else
bool has_avx512() { return false; }
bool has_avx512_bfloat16() { return false; }
#endif

}  // namespace rtrain::kernels
