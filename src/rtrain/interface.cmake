# Installs what plug-ins are built against, and sets interface_version.

# The headers of the other folders that these include are installed along with them, but are no public interface.
file(GLOB pending CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} rtrain/*.h)
set(headers "")
set(texts "")
while(pending)
  list(POP_FRONT pending header)
  if(NOT header IN_LIST headers)
    list(APPEND headers ${header})
    file(STRINGS ${header} includes REGEX "^#include \"")
    list(TRANSFORM includes REPLACE "#include \"(.*)\"" "\\1")
    list(APPEND pending ${includes})
    file(SHA256 ${CMAKE_CURRENT_SOURCE_DIR}/${header} digest)
    string(APPEND texts ${digest})
    cmake_path(GET header PARENT_PATH folder)
    if(NOT folder STREQUAL "rtrain")
      set(folder rtrain/detail/${folder})
    endif()
    install(FILES ${header} DESTINATION include/${folder})
  endif()
endwhile()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})

# C++ objects cross between the two, so a plug-in must have seen the very same headers.
string(SHA256 digest "${texts}")
string(SUBSTRING ${digest} 0 8 digest)
set(interface_version "${PROJECT_VERSION}-${digest}-libtorch-${Torch_VERSION}")
set_source_files_properties(config/plugins.cpp PROPERTIES COMPILE_DEFINITIONS RTRAIN_INTERFACE="${interface_version}")

configure_file(rtrain/rtrainConfig.cmake.in rtrainConfig.cmake @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rtrainConfig.cmake DESTINATION lib/cmake/rtrain)
