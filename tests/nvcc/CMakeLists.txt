# scripts/check-cuda builds this as a project of its own. It compiles what only a build for CUDA has, and links nothing.
cmake_minimum_required(VERSION 3.22)
project(rtrain_nvcc LANGUAGES CXX CUDA)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(RTRAIN_WERROR ON)
cmake_path(SET src NORMALIZE ${PROJECT_SOURCE_DIR}/../../src)
add_subdirectory(${src}/kernels/cuda kernels)

add_library(cuda_only OBJECT)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${src}/*.cpp)
foreach(source ${sources})
  file(STRINGS ${source} conditions REGEX "RTRAIN_HAS_CUDA|USE_C10D_NCCL")
  if(conditions)
    target_sources(cuda_only PRIVATE ${source})
  endif()
endforeach()

include(${src}/distributed/gloo_headers.cmake)
target_include_directories(cuda_only PRIVATE ${src})
# The environment of the CPU's build has fmt, but also another LibTorch, so it comes last.
target_include_directories(cuda_only SYSTEM PRIVATE
  ${CUDA_ENVIRONMENT}/include ${CUDA_ENVIRONMENT}/include/torch/csrc/api/include
  ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${BUILD_ENVIRONMENT}/include)
target_compile_definitions(cuda_only PRIVATE RTRAIN_HAS_CUDA AT_PER_OPERATOR_HEADERS USE_DISTRIBUTED USE_C10D_GLOO
                           USE_C10D_NCCL)
target_compile_options(cuda_only PRIVATE -Wall -Wextra -Werror -idirafter${gloo_headers})
