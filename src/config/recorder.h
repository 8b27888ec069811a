#pragma once

#include <string_view>

#include "base/value.h"
#include "config/config_node.h"

// What the code asks of a config, for scripts/make-schema. CTest names a folder in RTRAIN_RECORD_OPTIONS, and each
// process then writes a file of JSON lines there: [config, dotted path, fact, value]. Otherwise nothing is recorded.
namespace rtrain::config {

void record(const ConfigNode& node, std::string_view fact, const Value& value = true);
// The same for a key of a mapping, written or not.
void record(const ConfigNode& map, std::string_view key, std::string_view fact, const Value& value);

}  // namespace rtrain::config
