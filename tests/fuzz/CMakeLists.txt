# As a part of the main build, this only compiles the targets. scripts/fuzz builds it as a project of its own, with
# Clang's libFuzzer and sanitizers and without LibTorch.
cmake_minimum_required(VERSION 3.22)
set(targets literal pickle checkpoint safetensors)

if(TARGET rtrain_formats)
  list(TRANSFORM targets APPEND .cpp)
  add_library(rtrain_fuzz_targets OBJECT entry.cpp ${targets})
  target_link_libraries(rtrain_fuzz_targets PRIVATE rtrain_formats rtrain_test_support)
  return()
endif()

project(rtrain_fuzz LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(fmt REQUIRED)
find_package(ZLIB REQUIRED)
find_library(zip_LIBRARY zip REQUIRED)
add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS
                    -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)

set(src ${PROJECT_SOURCE_DIR}/../../src)
file(GLOB sources CONFIGURE_DEPENDS ${src}/base/*.cpp ${src}/formats/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(audio|hdf_[a-z]*|log|version)\\.cpp$")
add_library(parsers STATIC ${sources} entry.cpp ../support/scratch_folder.cpp)
target_include_directories(parsers PUBLIC ${src} ..)
target_compile_definitions(parsers PRIVATE RTRAIN_TESTS_FOLDER="${PROJECT_SOURCE_DIR}/..")
target_link_libraries(parsers PUBLIC fmt::fmt ZLIB::ZLIB ${zip_LIBRARY})

foreach(target ${targets})
  add_executable(fuzz_${target} ${target}.cpp)
  target_link_libraries(fuzz_${target} PRIVATE parsers -fsanitize=fuzzer,address,undefined)
endforeach()
