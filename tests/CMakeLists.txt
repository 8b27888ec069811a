find_package(Catch2 3 REQUIRED)

# One executable a folder of src, linked with the helpers in support/.
function(rtrain_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE ${ARGN} rtrain_test_support Catch2::Catch2WithMain)
  rtrain_optimize(test_${folder} -O1)
  if(NOT "rtrain_${folder}" MATCHES "base|config|formats|data|report|cli")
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

add_library(rtrain_test_network STATIC support/network.cpp)
target_link_libraries(rtrain_test_network PUBLIC rtrain_nn rtrain_test_support Catch2::Catch2)
rtrain_optimize(rtrain_test_network -O1)
target_precompile_headers(rtrain_test_network REUSE_FROM rtrain_ops)

foreach(folder base config formats data report ops cli)
  rtrain_tests(${folder} rtrain_${folder})
endforeach()
foreach(folder nn search engine)
  rtrain_tests(${folder} rtrain_${folder} rtrain_test_network)
endforeach()

add_subdirectory(fuzz)
