#include "data/recurring_warning.h"

#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "base/notice.h"

namespace rtrain {
namespace {

void warn_at_most(size_t times, std::string_view id, const std::string& topic, const std::string& text) {
  struct Printed {
    std::mutex mutex;
    std::map<std::pair<std::string, std::string>, std::set<std::string>> texts;
  };
  static auto* const printed = new Printed;  // Never destroyed: threads may warn while the process exits.

  const std::scoped_lock lock(printed->mutex);
  std::set<std::string>& texts = printed->texts[{std::string(id), topic}];
  if (texts.size() < times && texts.insert(text).second) {
    warn_once(id, "{}{}", text, times > 1 && texts.size() == times ? "; further cases are not shown" : "");
  }
}

}  // namespace

void warn_first_time(std::string_view id, const std::string& topic, const std::string& text) {
  warn_at_most(1, id, topic, text);
}

void warn_few_times(std::string_view id, const std::string& topic, const std::string& text) {
  warn_at_most(5, id, topic, text);
}

}  // namespace rtrain
