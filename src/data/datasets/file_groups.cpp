#include "data/datasets/file_groups.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>

#include "base/input_files.h"
#include "base/json.h"
#include "base/located.h"
#include "base/notice.h"
#include "base/text.h"
#include "formats/text_file.h"

namespace rtrain::datasets {
namespace {

// `name` is empty for a file that stands alone.
void add_file(FileGroup& group, const std::string& name, const Path& file) {
  std::error_code failure;
  const auto bytes = int64_t(file_size(file, failure));
  if (failure) {
    throw InputError("{}: {}", file, failure.message());
  }
  group.files.emplace(name.empty() ? "files" : "files." + name, absolute(file));
  group.bytes += bytes;
  note_input_file(file);
}

std::vector<FileGroup> groups_in_config(const Setting& list) {
  std::vector<FileGroup> groups;
  for (const Setting& entry : list.items()) {
    FileGroup& group = groups.emplace_back();
    if (!entry.is_map()) {
      add_file(group, "", entry.as<Path>());
      continue;
    }
    for (const std::string& name : entry.options().keys()) {
      add_file(group, name, entry.options().path(name));
    }
  }
  return groups;
}

std::vector<FileGroup> groups_in_json(const std::string& text, const Path& folder) {
  std::vector<FileGroup> groups;
  const Value list = parse_json(text);
  for (const Value& entry : list.as_list()) {
    FileGroup& group = groups.emplace_back();
    if (!entry.is_dict()) {
      add_file(group, "", folder / entry.as_string());
      continue;
    }
    for (const auto& [name, file] : entry.as_dict()) {
      add_file(group, name.as_string(), folder / file.as_string());
    }
  }
  return groups;
}

std::vector<FileGroup> groups_in_lines(const LineFile& lines) {
  std::vector<FileGroup> groups;
  for (int64_t line = 0; line < lines.size(); ++line) {
    const std::string_view name = trim(lines[line]);
    if (!name.empty() && !name.starts_with('#')) {
      located([&] { return fmt::format("{}:{}", lines.path(), line + 1); },
              [&] { add_file(groups.emplace_back(), "", lines.path().parent_path() / name); });
    }
  }
  return groups;
}

std::vector<FileGroup> groups_in_file(const Setting& setting) {
  const auto file = setting.as<Path>();
  std::string extension = file.extension().string();
  std::ranges::transform(extension, extension.begin(), [](unsigned char c) { return char(std::tolower(c)); });
  if (extension == ".txt") {
    return groups_in_lines(LineFile(file));
  }
  if (extension != ".json") {
    throw setting.error("must be a list, or name a .txt or .json file that holds one");
  }
  const std::string text = read_text(file);
  return located([&] { return file.string(); }, [&] { return groups_in_json(text, file.parent_path()); });
}

}  // namespace

void FileGroup::warn_if_resized() const {
  int64_t now = 0;
  for (const auto& [name, file] : files) {
    std::error_code missing;
    const auto size = int64_t(file_size(file, missing));
    now += missing ? 0 : size;
  }
  if (now != bytes) {
    warn_once("data_changed", "{}{}: has changed its size since the run started", files.begin()->second,
              files.size() > 1 ? " or a file of its group" : "");
  }
}

std::vector<FileGroup> read_file_groups(const Setting& setting) {
  std::vector<FileGroup> groups = setting.is_list() ? groups_in_config(setting) : groups_in_file(setting);
  const auto same_name = [](const auto& a, const auto& b) { return a.first == b.first; };
  for (size_t index = 1; index < groups.size(); ++index) {
    if (!std::ranges::equal(groups[index].files, groups[0].files, same_name)) {
      throw setting.error("entry {} differs from the first; all must be paths, or maps with the same keys", index + 1);
    }
  }
  return groups;
}

std::vector<Indices> deal_into_bins(const std::vector<int64_t>& sizes, int64_t count) {
  std::vector<Indices> bins(count);
  int64_t bytes_left = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  int64_t bin = 0;
  double load = 0;
  double goal = double(bytes_left) / double(count);
  const auto move_on = [&] {
    ++bin;
    load = 0;
    goal = double(bytes_left) / double(count - bin);
  };
  for (int64_t item = 0; item < std::ssize(sizes); ++item) {
    const auto size = double(sizes[item]);
    bytes_left -= sizes[item];
    const bool later_bins_need_it = std::ssize(sizes) - item < count - bin;
    const bool fits = bin == count - 1 || load + size <= goal;
    const bool completes_bin = !fits && (bins[bin].empty() || std::abs(load + size - goal) <= std::abs(load - goal));
    const bool opens_next = later_bins_need_it || (!fits && !completes_bin);
    if (opens_next) {
      move_on();
    }
    bins[bin].push_back(item);
    load += size;
    if (completes_bin && !opens_next) {
      move_on();
    }
  }
  return bins;
}

}  // namespace rtrain::datasets
