#pragma once

#include <string_view>

#include "base/value.h"
#include "config/config_node.h"

// What the code asks of a config, for scripts/make-schema. Only if RTRAIN_RECORD_OPTIONS names a folder, each process
// writes a file of JSON lines there: [config, dotted path, fact, value].
namespace rtrain::config {

void record(const ConfigNode& node, std::string_view fact, const Value& value = true);
// The same for a key of a mapping, written or not.
void record(const ConfigNode& map, std::string_view key, std::string_view fact, const Value& value);

}  // namespace rtrain::config
