# LibTorch's header for Gloo includes five of Gloo's own, which most packages leave out. This writes stand-ins into the
# folder ${gloo_headers}; give it with -idirafter, which prefers real ones.
set(gloo_headers ${CMAKE_CURRENT_BINARY_DIR}/stand_ins)
foreach(header algorithm common/error context rendezvous/store transport/device)
  file(CONFIGURE OUTPUT ${gloo_headers}/gloo/${header}.h CONTENT "#include \"distributed/gloo_stand_in.h\"\n")
endforeach()
