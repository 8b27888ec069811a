# Objects rather than a library, since nothing refers to a kernel: each offers itself when the program starts.
set(RTRAIN_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "GPUs to compile for, as in CMAKE_CUDA_ARCHITECTURES")

file(GLOB sources CONFIGURE_DEPENDS *.cu)
add_library(rtrain_cuda_kernels OBJECT ${sources})
cmake_path(SET source_root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
target_include_directories(rtrain_cuda_kernels PRIVATE ${source_root})
set_target_properties(rtrain_cuda_kernels PROPERTIES CUDA_STANDARD 20 CUDA_ARCHITECTURES "${RTRAIN_CUDA_ARCHITECTURES}"
                      CUDA_RUNTIME_LIBRARY Shared)
# CMake knows this by itself only from 3.25.2 on.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

# In place of LibTorch's flags, which are for its own kernels. Assertions stay in every build type.
set(CMAKE_CUDA_FLAGS "$ENV{CUDAFLAGS}")
target_compile_options(rtrain_cuda_kernels PRIVATE -O2 -UNDEBUG --expt-relaxed-constexpr -Xptxas=--warn-on-spills
                       $<$<BOOL:${RTRAIN_WERROR}>:-Werror=all-warnings>)
