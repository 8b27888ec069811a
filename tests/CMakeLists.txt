find_package(Catch2 3 REQUIRED)

# One executable a folder of src, linked with the helpers in support/.
function(rtrain_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE ${ARGN} rtrain_test_support Catch2::Catch2WithMain)
  rtrain_optimize(test_${folder} -O1)
  if(NOT "rtrain_${folder}" MATCHES "base|config|formats|data|report")
    target_precompile_headers(test_${folder} REUSE_FROM rtrain_ops)
  endif()
  add_test(NAME ${folder} COMMAND test_${folder})
endfunction()

add_library(rtrain_test_support STATIC support/scratch_folder.cpp)
target_include_directories(rtrain_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(rtrain_test_support PUBLIC rtrain_base)
rtrain_optimize(rtrain_test_support -O1)
set_source_files_properties(support/scratch_folder.cpp PROPERTIES
                            COMPILE_DEFINITIONS RTRAIN_TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")

foreach(folder base config formats data report ops nn search engine)
  rtrain_tests(${folder} rtrain_${folder})
endforeach()
