#pragma once

// What every plug-in includes. docs/guides/own-code.md says what in these headers later releases keep.
//
//   Registry, Options, Setting     add classes, and read their options
//   Error, InputError              fail the run with the exit status 1 or 2
//   Array, Rng                     arrays in host memory, and random numbers
#include "base/array.h"
#include "base/error.h"
#include "base/rng.h"
#include "config/options.h"
#include "config/registry.h"

// Starts the function that adds the plug-in's classes:
//
//   RTRAIN_PLUGIN(registry) { registry.add<rtrain::NodeClass>("mine", rtrain::maker_of<Mine>()); }
#define RTRAIN_PLUGIN(registry)                                                                                \
  extern "C" [[gnu::visibility("default")]] const char* rtrain_plugin_interface() { return RTRAIN_INTERFACE; } \
  extern "C" [[gnu::visibility("default")]] void rtrain_plugin(::rtrain::Registry&(registry))
