#include "config/recorder.h"

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <mutex>

#include "base/json.h"

namespace rtrain::config {
namespace {

const char* folder() {
  static const char* const name = std::getenv("RTRAIN_RECORD_OPTIONS");
  return name;
}

void write_line(const ConfigNode& node, const std::string& path, std::string_view fact, const Value& value) {
  static std::mutex mutex;
  static std::ofstream file(fmt::format("{}/{}.jsonl", folder(), getpid()), std::ios::app);
  const auto config = reinterpret_cast<intptr_t>(node.value.scope.globals.get());
  const std::scoped_lock lock(mutex);
  file << to_json(Value::List{config, path, fact, value}) << '\n' << std::flush;
}

}  // namespace

void record(const ConfigNode& node, std::string_view fact, const Value& value) {
  if (folder() != nullptr) {
    write_line(node, node.path, fact, value);
  }
}

void record(const ConfigNode& map, std::string_view key, std::string_view fact, const Value& value) {
  if (folder() != nullptr) {
    write_line(map, join_path(map.path, key), fact, value);
  }
}

}  // namespace rtrain::config
