find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(CLI11 REQUIRED)
find_package(cpptrace REQUIRED)
find_package(fmt REQUIRED)
find_package(HDF5 REQUIRED COMPONENTS C)
find_package(muparser REQUIRED)
find_package(pugixml REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(ZLIB REQUIRED)

# For libraries that install no usable CMake package. Without a third argument the library is headers only.
function(rtrain_find name header)
  add_library(external::${name} INTERFACE IMPORTED GLOBAL)
  find_path(${name}_INCLUDE_DIR ${header} PATH_SUFFIXES eigen3 REQUIRED)
  target_include_directories(external::${name} INTERFACE ${${name}_INCLUDE_DIR})
  if(ARGN)
    find_library(${name}_LIBRARY ${ARGN} REQUIRED)
    target_link_libraries(external::${name} INTERFACE ${${name}_LIBRARY})
  endif()
endfunction()

rtrain_find(cpr cpr/session.h cpr)
rtrain_find(curl curl/curl.h curl)
rtrain_find(eigen unsupported/Eigen/FFT)
rtrain_find(inja inja/inja.hpp)
rtrain_find(indicators indicators/progress_bar.hpp)
rtrain_find(rapidjson rapidjson/reader.h)
rtrain_find(utfcpp utf8.h)
rtrain_find(pcre2 pcre2.h pcre2-8)
rtrain_find(sentencepiece sentencepiece_processor.h sentencepiece)
rtrain_find(sentencepiece_train sentencepiece_trainer.h sentencepiece_train)
rtrain_find(sndfile sndfile.h sndfile)
rtrain_find(soxr soxr.h soxr)
rtrain_find(utf8proc utf8proc.h utf8proc)
rtrain_find(zip zip.h zip)

# One static library a folder; the arguments after the optimization level go to target_link_libraries.
function(rtrain_folder folder level)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(rtrain_${folder} STATIC ${sources})
  target_include_directories(rtrain_${folder} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(rtrain_${folder} ${ARGN})
  rtrain_optimize(rtrain_${folder} ${level})
endfunction()

rtrain_folder(base -O2 PUBLIC fmt::fmt Threads::Threads PRIVATE external::rapidjson external::utfcpp
              external::utf8proc ${CMAKE_DL_LIBS})
rtrain_folder(config -O1 PUBLIC rtrain_base PRIVATE yaml-cpp::yaml-cpp muparser::muparser)
rtrain_folder(formats -O2 PUBLIC rtrain_base
              PRIVATE ZLIB::ZLIB HDF5::HDF5 external::zip external::sndfile external::soxr pugixml::pugixml)
target_compile_definitions(rtrain_formats PRIVATE ZLIB_CONST)
rtrain_folder(data -O2 PUBLIC rtrain_config rtrain_formats
              PRIVATE external::sentencepiece_train external::sentencepiece external::pcre2 external::utf8proc
              external::eigen yaml-cpp::yaml-cpp)
rtrain_folder(metrics -O1 PUBLIC rtrain_config rtrain_formats)
rtrain_folder(runlog -O1 PUBLIC rtrain_config rtrain_formats)
rtrain_folder(report -O1 PUBLIC rtrain_runlog rtrain_metrics)

rtrain_folder(ops -O1 PUBLIC rtrain_base torch OpenMP::OpenMP_CXX)
rtrain_folder(graph -O1 PUBLIC rtrain_config rtrain_formats rtrain_ops)
rtrain_folder(nn -O1 PUBLIC rtrain_graph)
rtrain_folder(search -O1 PUBLIC rtrain_graph rtrain_formats)
rtrain_folder(distributed -O1 PUBLIC rtrain_ops rtrain_config rtrain_formats)
rtrain_folder(optim -O1 PUBLIC rtrain_graph rtrain_runlog)
rtrain_folder(checkpoint -O1 PUBLIC rtrain_graph rtrain_runlog)
rtrain_folder(runtime -O1 PUBLIC rtrain_data rtrain_metrics rtrain_nn rtrain_search rtrain_distributed rtrain_optim
              rtrain_checkpoint PRIVATE cpptrace::cpptrace external::indicators)
rtrain_folder(diagnostics -O1 PUBLIC rtrain_runtime PRIVATE cpptrace::cpptrace)
rtrain_folder(inference -O1 PUBLIC rtrain_diagnostics rtrain_report)
rtrain_folder(training -O1 PUBLIC rtrain_inference)
rtrain_folder(pretrained -O1 PUBLIC rtrain_training PRIVATE external::cpr external::curl external::inja)
rtrain_folder(cli -O1 PUBLIC rtrain_pretrained PRIVATE CLI11::CLI11)

# The vector loops see no LibTorch header, so they can be built with flags of their own. They rely on inlining in every build.
rtrain_folder(kernels -O3 PUBLIC OpenMP::OpenMP_CXX)
target_compile_options(rtrain_kernels PRIVATE -O3 -fno-math-errno -fno-trapping-math -ffp-contract=fast -Wno-psabi)
target_link_libraries(rtrain_ops PUBLIC rtrain_kernels)

# Otherwise several of ATen's headers declare every operator there is.
target_compile_definitions(rtrain_ops PUBLIC AT_PER_OPERATOR_HEADERS)
target_precompile_headers(rtrain_ops PRIVATE
  <ATen/core/Tensor.h> <ATen/TensorOperators.h>
  <fmt/format.h> <fmt/ranges.h> <filesystem> <map> <set>)
foreach(folder graph nn search distributed optim checkpoint runtime diagnostics inference training pretrained cli)
  target_precompile_headers(rtrain_${folder} REUSE_FROM rtrain_ops)
endforeach()

include(distributed/gloo_headers.cmake)
set_source_files_properties(distributed/process_groups.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_OPTIONS -idirafter${gloo_headers})

if(TARGET torch_cuda)
  add_subdirectory(kernels/cuda)
  target_link_libraries(rtrain_ops INTERFACE rtrain_cuda_kernels $<TARGET_OBJECTS:rtrain_cuda_kernels> CUDA::cudart)
  set_source_files_properties(ops/cuda_path.cpp ops/graph_capture.cpp PROPERTIES
                              COMPILE_DEFINITIONS RTRAIN_HAS_CUDA SKIP_PRECOMPILE_HEADERS ON)
  # A LibTorch with NCCL defines USE_C10D_NCCL. The matching nccl.h is in conda's prefix, or in a wheel beside pip's torch.
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${TORCH_INSTALL_PREFIX}/../nvidia/nccl/include ${TORCH_INSTALL_PREFIX}/include)
  if(NCCL_INCLUDE_DIR)
    target_include_directories(rtrain_distributed SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  else()
    message(WARNING "nccl.h was not found, so GPUs will exchange gradients through Gloo; set NCCL_INCLUDE_DIR")
  endif()
endif()

# scripts/make-schema writes the schema; the executable holds it as a string.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cli/config.schema.json)
file(READ cli/config.schema.json schema)
file(CONFIGURE OUTPUT embedded/config_schema.inc CONTENT "R\"json(@schema@)json\"" @ONLY)
set_source_files_properties(cli/schema.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/embedded)

# Lets `source` include NAME.inc: the files that match the pattern, as the entries of a map from name to text.
function(rtrain_embed source name pattern)
  file(GLOB files CONFIGURE_DEPENDS ${pattern})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  foreach(file ${files})
    cmake_path(GET file STEM LAST_ONLY stem)
    file(READ ${file} text)
    string(APPEND entries "{\"${stem}\", R\"file(${text})file\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT embedded/${name}.inc CONTENT "@entries@" @ONLY)
  set_source_files_properties(${source} PROPERTIES
                              INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/embedded SKIP_PRECOMPILE_HEADERS ON)
endfunction()

rtrain_embed(pretrained/template_files.cpp model_templates pretrained/templates/*.yaml)
rtrain_embed(cli/new_plugin.cpp plugin_template rtrain/template/*.in)

set_source_files_properties(base/version.cpp PROPERTIES COMPILE_DEFINITIONS RTRAIN_VERSION="${PROJECT_VERSION}")

include(rtrain/interface.cmake)

# CLI11 and Inja take long to optimize, and run only once.
set_source_files_properties(cli/command_line.cpp pretrained/family.cpp PROPERTIES
                            COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

# The kernels gain nothing from a unity build, and their speed must not depend on what else is in the file.
get_directory_property(libraries BUILDSYSTEM_TARGETS)
list(REMOVE_ITEM libraries rtrain_kernels)
foreach(library ${libraries})
  rtrain_unity(${library})
endforeach()

add_executable(rtrain cli/main.cpp)
target_link_libraries(rtrain PRIVATE rtrain_cli)
rtrain_optimize(rtrain -O0)
install(TARGETS rtrain)

# The executable with its optional parts: libraries that it loads only when a config needs them.
add_custom_target(program)
add_dependencies(program rtrain)
set_property(TARGET rtrain APPEND PROPERTY INSTALL_RPATH $ORIGIN/parts $ORIGIN/../lib/rtrain)

function(rtrain_part name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(rtrain_${name} MODULE ${sources})
  target_link_libraries(rtrain_${name} PRIVATE ${ARGN})
  target_include_directories(rtrain_${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  set_target_properties(rtrain_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/parts)
  rtrain_optimize(rtrain_${name} -O1)
  rtrain_unity(rtrain_${name})
  add_dependencies(program rtrain_${name})
  install(TARGETS rtrain_${name} DESTINATION lib/rtrain)
endfunction()

# A plug-in links nothing of rtrain: it finds the symbols in the executable.
add_library(rtrain_plugin INTERFACE)
target_link_libraries(rtrain_plugin INTERFACE torch fmt::fmt)
target_compile_definitions(rtrain_plugin INTERFACE RTRAIN_INTERFACE="${interface_version}")
# Only rtrain's own, which cannot clash with those of a library that is loaded later.
target_link_options(rtrain PRIVATE LINKER:--export-dynamic-symbol=*6rtrain*)

if(RTRAIN_ARROW_PART)
  rtrain_find(arrow arrow/api.h arrow)
  rtrain_find(parquet parquet/arrow/reader.h parquet)
  rtrain_part(arrow external::parquet external::arrow fmt::fmt)
endif()

if(RTRAIN_PYTHON_PART)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Embed)
  rtrain_find(pybind11 pybind11/embed.h)
  find_library(torch_python_LIBRARY torch_python HINTS ${Python_SITEARCH}/torch/lib REQUIRED)
  rtrain_part(python rtrain_plugin Python::Python external::pybind11 ${torch_python_LIBRARY})
  target_compile_definitions(rtrain_python PRIVATE RTRAIN_PYTHON_EXECUTABLE="${Python_EXECUTABLE}")
  # pybind11 hides its types, and so must all that hold them.
  set_property(TARGET rtrain_python PROPERTY CXX_VISIBILITY_PRESET hidden)
  file(READ python/bridge.py bridge)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS python/bridge.py)
  file(CONFIGURE OUTPUT embedded/bridge.inc CONTENT "R\"file(@bridge@)file\"" @ONLY)
  target_include_directories(rtrain_python PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endif()
