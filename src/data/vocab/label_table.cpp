#include "data/vocab/label_table.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/literal.h"
#include "formats/pickle.h"
#include "formats/text_file.h"

namespace rtrain::vocab {
namespace {

std::optional<Value> read_if_literal_dict(const Path& file) {
  const std::string text = read_text(file);
  if (text.starts_with('{')) {
    return parse_literal(text, file.native());
  }
  // A dict may follow blank lines or comments, but a list of characters may start with the labels " ", "#" and "{".
  try {
    LiteralReader reader(text, file.native());
    if (reader.peek() != LiteralReader::Kind::dict) {
      return std::nullopt;
    }
    reader.begin_dict();
    if (!reader.next_entry()) {
      return std::nullopt;
    }
    reader.read_string();
  } catch (const InputError&) {
    return std::nullopt;
  }
  return parse_literal(text, file.native());
}

}  // namespace

LabelTable::LabelTable(const Path& file) : source_(file.native()) {
  if (const std::optional<Value> dict = is_pickle_name(file) ? read_pickle_file(file) : read_if_literal_dict(file)) {
    read_dict(*dict);
  } else {
    read_lines(file);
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

void LabelTable::read_lines(const Path& file) {
  const LineFile lines(file);
  int64_t count = lines.size();
  while (count > 0 && lines[count - 1].empty()) {
    --count;
  }
  for (int32_t id = 0; id < count; ++id) {
    const std::string& label = labels_.emplace_back(lines[id]);
    if (const auto [entry, is_new] = ids_.try_emplace(label, id); !is_new) {
      throw InputError("{}:{}: the label '{}' already stands in line {}, so its id is ambiguous", file, id + 1,
                       excerpt(label), entry->second + 1);
    }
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
