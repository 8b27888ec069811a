#include "data/vocab/label_table.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/located.h"
#include "base/notice.h"
#include "base/text.h"
#include "formats/literal.h"
#include "formats/pickle.h"
#include "formats/text_file.h"

namespace rtrain::vocab {
namespace {

// A literal may follow blank lines or comments, but a list of labels may start with " ", "#", "{" or "[PAD]".
bool is_literal(const Path& file) {
  using Kind = LiteralReader::Kind;
  if (file.native().ends_with(".json") || file.native().ends_with(".json.gz")) {
    return true;
  }
  try {
    LiteralReader reader(file);
    if (reader.peek() == Kind::dict) {
      const bool is_in_first_line = reader.line() == 1;
      reader.begin_dict();
      return is_in_first_line || (reader.next_entry() && reader.peek() == Kind::string);
    }
    reader.begin_list();
    return reader.next_item() && reader.peek() == Kind::string && reader.read_value().is_string() && reader.next_item();
  } catch (const InputError&) {
    return false;
  }
}

// Spaces around a label are a slip, unless they are all that it has.
std::string_view without_stray_spaces(std::string_view line) {
  constexpr std::string_view kSpaces = " \t";
  const size_t first = line.find_first_not_of(kSpaces);
  return first == std::string_view::npos ? line : line.substr(first, line.find_last_not_of(kSpaces) + 1 - first);
}

}  // namespace

LabelTable::LabelTable(const Path& file) : source_(file.native()) {
  if (!is_pickle_name(file) && !is_literal(file)) {
    read_lines(file);
  } else if (const Value content = is_pickle_name(file) ? read_pickle_file(file) : read_literal_file(file);
             content.is_list()) {
    read_list(content);
  } else {
    read_dict(content);
  }
  if (labels_.empty()) {
    throw InputError("{}: the vocabulary has no labels", file);
  }
}

LabelTable::LabelTable(std::vector<std::string> labels, std::string source)
    : source_(std::move(source)), labels_(std::move(labels)) {
  index_labels();
}

void LabelTable::index_labels() {
  ids_.reserve(labels_.size());
  for (int32_t id = 0; id < size(); ++id) {
    ids_.try_emplace(labels_[id], id);
  }
}

std::optional<int32_t> LabelTable::first_repeat() const {
  for (int32_t id = 0; id < size(); ++id) {
    if (find(labels_[id]) != id) {
      return id;
    }
  }
  return std::nullopt;
}

void LabelTable::warn_of_labels_with_spaces() const {
  // A label that is only white space may be there to be written.
  const auto has_spaces = [](const std::string& label) {
    return !trim(label).empty() && split_words(label)[0] != label;
  };
  if (const int64_t count = std::ranges::count_if(labels_, has_spaces); count > 0) {
    warn_once("unmatched_labels",
              "the vocabulary {}: {} of its {} labels hold white space, as '{}' does, so no word can match them",
              source_, count, size(), excerpt(*std::ranges::find_if(labels_, has_spaces)));
  }
}

void LabelTable::read_lines(const Path& file) {
  const LineFile lines(file);
  int64_t count = lines.size();
  while (count > 0 && lines[count - 1].empty()) {
    --count;
  }
  std::unordered_set<std::string_view> written;
  for (int64_t line = 0; line < count; ++line) {
    written.insert(lines[line]);
  }
  for (int32_t id = 0; id < count; ++id) {
    // A list that has both "a" and " a" means its spaces.
    const std::string_view bare = without_stray_spaces(lines[id]);
    const std::string& label = labels_.emplace_back(written.contains(bare) ? lines[id] : bare);
    if (const auto [entry, is_new] = ids_.try_emplace(label, id); !is_new) {
      throw InputError("{}:{}: the label '{}' already stands in line {}, so its id is ambiguous", file, id + 1,
                       excerpt(label), entry->second + 1);
    }
  }
  if (const std::optional<int32_t> id = find("")) {
    warn_once("unmatched_labels", "{}:{}: the empty line counts as a label, and raises the ids of all after it", file,
              *id + 1);
  }
}

void LabelTable::read_list(const Value& list) {
  labels_ = located([&] { return source_; }, [&] { return list.as_strings(); });
  index_labels();
  if (const std::optional<int32_t> id = first_repeat()) {
    throw InputError("{}: the label '{}' stands twice", source_, excerpt(labels_[*id]));
  }
}

void LabelTable::read_dict(const Value& dict) {
  if (!dict.is_dict()) {
    throw InputError("{}: expected a dict of label to id, found {}", source_, dict.kind());
  }
  // There are at most as many ids as labels; a greater one leaves a gap below it.
  std::vector<const std::string*> by_id(dict.as_dict().size(), nullptr);
  int64_t greatest = -1;
  for (const auto& [label, id] : dict.as_dict()) {
    if (!label.is_string() || !id.is_int() || id.as_int() < 0) {
      throw InputError("{}: expected a label and its id from 0 up, such as 'word': 7, found {}: {}", source_,
                       excerpt(to_literal(label)), excerpt(to_literal(id)));
    }
    if (!ids_.try_emplace(label.as_string(), int32_t(id.as_int())).second) {
      throw InputError("{}: the label '{}' stands twice", source_, excerpt(label.as_string()));
    }
    greatest = std::max(greatest, id.as_int());
    if (id.as_int() < std::ssize(by_id)) {
      const std::string*& written = by_id[id.as_int()];
      written = written == nullptr || *written < label.as_string() ? &label.as_string() : written;
    }
  }
  for (int64_t id = 0; id <= greatest; ++id) {
    if (id == std::ssize(by_id) || by_id[id] == nullptr) {
      throw InputError("{}: no label has the id {}, but the ids must run from 0 to the greatest, {}, without a gap",
                       source_, id, greatest);
    }
    labels_.push_back(*by_id[id]);
  }
}

}  // namespace rtrain::vocab
