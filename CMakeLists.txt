cmake_minimum_required(VERSION 3.22)
project(rtrain VERSION 0.1.0 LANGUAGES C CXX)

option(RTRAIN_TESTS "Build the unit tests" ON)
option(RTRAIN_UNITY "Compile each folder as one file, which is quicker from scratch and slower after an edit" OFF)
option(RTRAIN_WERROR "Treat compiler warnings as errors" OFF)
option(RTRAIN_ARROW_PART "Build the part that reads Parquet and CSV files" ON)
option(RTRAIN_PYTHON_PART "Build the part that runs PyTorch modules" OFF)
set(RTRAIN_SANITIZE "" CACHE STRING "Value of -fsanitize=, such as address or thread")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
# Otherwise the search path for libraries is padded with empty entries, which stand for the working folder.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

# Without a build type each folder has its own level: code that only drives LibTorch compiles much faster at -O1.
function(rtrain_optimize target level)
  if(NOT CMAKE_BUILD_TYPE)
    target_compile_options(${target} PRIVATE ${level})
    target_compile_definitions(${target} PRIVATE NDEBUG)
  endif()
endfunction()

# With RTRAIN_UNITY, compiles the target's sources of one folder as one file; those with flags of their own stay apart.
# Every file on LibTorch spends seconds on instantiating the same templates, which a precompiled header does not save.
# CMake's own UNITY_BUILD writes absolute paths, with which ccache cannot share results between checkouts.
function(rtrain_unity target)
  if(NOT RTRAIN_UNITY)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  set(units "")
  foreach(source ${sources})
    get_source_file_property(definitions ${source} COMPILE_DEFINITIONS)
    get_source_file_property(options ${source} COMPILE_OPTIONS)
    get_source_file_property(includes ${source} INCLUDE_DIRECTORIES)
    if(NOT (definitions OR options OR includes))
      set_source_files_properties(${source} PROPERTIES HEADER_FILE_ONLY ON)
      cmake_path(RELATIVE_PATH source OUTPUT_VARIABLE name)
      cmake_path(GET name PARENT_PATH folder)
      string(MAKE_C_IDENTIFIER ${folder} unit)
      list(APPEND units ${unit})
      string(APPEND text_${unit} "#include \"${name}\"\n")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES units)
  foreach(unit ${units})
    file(CONFIGURE OUTPUT unity/${unit}.cpp CONTENT "${text_${unit}}")
    target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/unity/${unit}.cpp)
  endforeach()
  # GCC takes an included source for a header, in which a file-local type would be a mistake.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

set(cxx_options -Wall -Wextra $<$<BOOL:${RTRAIN_WERROR}>:-Werror>)
if(RTRAIN_SANITIZE)
  list(APPEND cxx_options -fsanitize=${RTRAIN_SANITIZE} -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${RTRAIN_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")

# First of all libraries: pip's libtorch.so exports parts of std::filesystem, among them a remove_all that crashes.
add_link_options(LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state)

# Here, because its targets name each other, and so must be visible to the tests too.
find_package(Torch REQUIRED)

add_subdirectory(src)
if(RTRAIN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

install(DIRECTORY configs DESTINATION share/rtrain)
install(PROGRAMS scripts/get-data DESTINATION share/rtrain/scripts)
install(DIRECTORY scripts/corpora DESTINATION share/rtrain/scripts PATTERN __pycache__ EXCLUDE)
