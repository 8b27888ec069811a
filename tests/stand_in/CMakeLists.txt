# The stand-in GPU: libraries that, preloaded, give a LibTorch without CUDA a device, and run the kernels in an emulator.

find_package(fmt REQUIRED)

function(rtrain_preloaded name level)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE fmt::fmt)
  target_compile_options(${name} PRIVATE ${level})
  set_target_properties(${name} PROPERTIES INSTALL_RPATH $ORIGIN)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS emulator/*.cpp)
rtrain_preloaded(rtrain_emulator -O2 ${sources})

file(GLOB sources CONFIGURE_DEPENDS device/*.cpp)
rtrain_preloaded(rtrain_stand_in -O1 ${sources})
target_link_libraries(rtrain_stand_in PRIVATE rtrain_emulator torch)
target_compile_definitions(rtrain_stand_in PRIVATE AT_PER_OPERATOR_HEADERS)
target_include_directories(rtrain_stand_in PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
rtrain_unity(rtrain_stand_in)

add_library(rtrain_kernel_hooks OBJECT kernel_hooks.cpp)
target_include_directories(rtrain_kernel_hooks PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(rtrain_kernel_hooks PUBLIC fmt::fmt)
set_target_properties(rtrain_kernel_hooks PROPERTIES POSITION_INDEPENDENT_CODE ON)

# rtrain_emulated(NAME CHECKS SOURCE...) builds CUDA sources with the host's compiler, and with these sanitizers.
function(rtrain_emulated name checks)
  rtrain_preloaded(${name} -O1 ${ARGN} $<TARGET_OBJECTS:rtrain_kernel_hooks>)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  target_include_directories(${name} BEFORE PRIVATE emulator/include)
  target_compile_options(${name} PRIVATE -fsanitize=${checks} -fno-sanitize-recover=all -fno-strict-aliasing
                         -fno-math-errno -Wno-unknown-pragmas)
  target_link_libraries(${name} PRIVATE rtrain_emulator)
  # The hooks are for this library alone.
  target_link_options(${name} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/kernel_hooks.map)
endfunction()

file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/kernels/cuda/*.cu)
rtrain_emulated(rtrain_emulated_kernels alignment ${kernels})
rtrain_emulated(rtrain_sanitized_kernels alignment,bounds,address ${kernels})
target_compile_options(rtrain_sanitized_kernels PRIVATE -g1)

# The kernels offer themselves to the program that they are loaded into.
target_link_options(rtrain_kernels INTERFACE LINKER:--export-dynamic-symbol=*add_cuda_launcher*)

execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libasan.so
                OUTPUT_VARIABLE address_sanitizer OUTPUT_STRIP_TRAILING_WHITESPACE)
if(RTRAIN_SANITIZE STREQUAL "address")
  set(sanitizer_of_build ${address_sanitizer})
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS with-stand-in.in)
file(READ with-stand-in.in script)
string(CONFIGURE "${script}" script @ONLY)
set(executable OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/with-stand-in CONTENT "${script}" FILE_PERMISSIONS ${executable})
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/rtrain-stand-in
     CONTENT "#!/bin/sh\nexec \"${PROJECT_BINARY_DIR}/with-stand-in\" \"$<TARGET_FILE:rtrain>\" \"$@\"\n"
     FILE_PERMISSIONS ${executable})

add_custom_target(stand_in DEPENDS rtrain_stand_in rtrain_emulated_kernels)
add_custom_target(stand_in_address DEPENDS rtrain_stand_in rtrain_sanitized_kernels)

add_test(NAME cuda.barriers
         COMMAND ${RTRAIN_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/remove-barriers ${PROJECT_BINARY_DIR} reduce.cuh)

# Tests of the stand-in itself. Its sample kernels are always sanitized, so it needs --address.
rtrain_emulated(rtrain_sample_kernels alignment,address self_test/sample_kernels.cu)
add_executable(test_stand_in self_test/stand_in_test.cpp)
target_link_libraries(test_stand_in PRIVATE rtrain_sample_kernels rtrain_test_device Catch2::Catch2WithMain)
target_link_options(test_stand_in PRIVATE LINKER:--allow-shlib-undefined)
target_precompile_headers(test_stand_in REUSE_FROM rtrain_ops)
rtrain_optimize(test_stand_in -O1)

set(self_test ${PROJECT_BINARY_DIR}/with-stand-in --address $<TARGET_FILE:test_stand_in>)
add_test(NAME stand_in.self COMMAND ${self_test})
add_test(NAME stand_in.assertion COMMAND ${self_test} [assertion])
add_test(NAME stand_in.overflow COMMAND sh -c [["$@" 2>&1 | grep heap-buffer-overflow]] - ${self_test} [overflow])
add_test(NAME stand_in.read COMMAND sh -c [["$@" 2>&1 | grep SEGV]] - ${self_test} [read])
