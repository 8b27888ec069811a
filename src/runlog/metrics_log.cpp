#include "runlog/metrics_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace rtrain {
namespace {

// Calls `visit` with each line that has its end.
void for_each_whole_line(const Path& file, const std::function<void(const std::string&)>& visit) {
  std::ifstream stream(file, std::ios::binary);
  for (std::string line; std::getline(stream, line) && !stream.eof();) {
    visit(line);
  }
}

// Lines are in order, so only those that go have to be parsed.
int64_t bytes_to_keep(const Path& file, const std::function<bool(const Value&)>& keep) {
  std::vector<int64_t> starts{0};
  for_each_whole_line(file, [&](const std::string& line) { starts.push_back(starts.back() + std::ssize(line) + 1); });
  std::ifstream stream(file, std::ios::binary);
  const auto is_kept = [&](int64_t start) {
    std::string line;
    std::getline(stream.seekg(start), line);
    try {
      return keep(parse_json(line));
    } catch (const InputError&) {
      return false;
    }
  };
  while (starts.size() > 1 && !is_kept(starts[starts.size() - 2])) {
    starts.pop_back();
  }
  return starts.back();
}

}  // namespace

MetricsLog::MetricsLog(Path file, const std::function<bool(const Value&)>& keep) : file_(std::move(file)) {
  const int64_t size = bytes_to_keep(file_, keep);
  descriptor_ = ::open(file_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  check(descriptor_ >= 0 && ::ftruncate(descriptor_, size) == 0);
}

MetricsLog::~MetricsLog() { ::close(descriptor_); }

void MetricsLog::append(const Value& event) {
  const std::string line = to_json(event) + '\n';
  for (size_t done = 0; done < line.size();) {
    const ssize_t written = ::write(descriptor_, line.data() + done, line.size() - done);
    check(written > 0);
    done += written;
  }
}

void MetricsLog::sync() { check(::fsync(descriptor_) == 0); }

void MetricsLog::check(bool succeeded) const {
  if (!succeeded) {
    throw Error("cannot write {}: {}", file_, system_reason(errno));
  }
}

void add_epoch_line(History& history, const Value& line) {
  EpochRecord& record = history[line.at("epoch").as_int()];
  record.learning_rate = line.at("learning_rate").as_number();
  for (const auto& [name, score] : line.at("scores").as_dict()) {
    record.scores[name.as_string()] = score.as_number();
  }
}

History read_metrics_history(const Path& file) {
  History history;
  int64_t number = 0;
  for_each_whole_line(file, [&](const std::string& line) {
    ++number;
    if (line.find("\"scores\"") == std::string::npos) {
      return;
    }
    try {
      const Value event = parse_json(line);
      if (event.at("event") == "epoch") {
        add_epoch_line(history, event);
      }
    } catch (const InputError& error) {
      throw InputError("{}:{}: {}; mend or delete this line", file, number, error.what());
    }
  });
  return history;
}

}  // namespace rtrain
