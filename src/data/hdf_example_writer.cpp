#include "data/hdf_example_writer.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "formats/hdf_writer.h"

namespace rtrain {
namespace {

Array scalar(int64_t number) { return Array::of(std::vector{number}, {}); }

// Whole numbers that are not labels get 0, which HDFDataset reads as "no classes".
int64_t stored_dim(const Field& field) { return field.dim().value_or(is_integer(field.dtype) ? 0 : 1); }

Array label_names(const Field& field) {
  std::vector<std::string> names;
  for (int64_t id = 0; field.vocab && id < field.vocab->size(); ++id) {
    names.push_back(field.vocab->label(id));
    std::erase(names.back(), '\0');
  }
  return Array::of(std::move(names));
}

Path checked_name(const Path& file) {
  if (file.empty() || file.extension() == ".gz") {
    throw InputError("--format hdf needs --output FILE, with a name that does not end in .gz");
  }
  return file;
}

std::string place_of(const std::string& key) { return key == "data" ? "inputs" : "targets/data/" + key; }

}  // namespace

struct HdfExampleWriter::State {
  explicit State(const Path& file) : writer(checked_name(file)) {}

  void declare(const std::string& key, const Field& field) {
    if (key.empty() || key == "." || key.find('/') != std::string::npos) {
      throw InputError("an HDF file cannot hold a key named '{}'", key);
    }
    writer.append(place_of(key), empty_value(field).slice(0, 0));
    if (key == "data") {
      writer.set_attribute("/", "inputPattSize", scalar(stored_dim(field)));
      writer.append("labels", label_names(field));
    } else {
      writer.set_attribute("targets/size", key,
                           Array::of(std::vector<int64_t>{stored_dim(field), std::ssize(field.frame_shape) + 1}));
      writer.append("targets/labels/" + key, label_names(field));
    }
  }

  HdfWriter writer;
  // In the order of the columns of seqLengths.
  std::vector<std::string> keys;
  int64_t columns = 0;
  int64_t count = 0;
};

HdfExampleWriter::HdfExampleWriter(const Path& file, const Schema& schema) : state_(std::make_unique<State>(file)) {
  std::vector<std::string>& keys = state_->keys;
  keys = keys_of(schema);
  std::stable_partition(keys.begin(), keys.end(), [](const std::string& key) { return key == "data"; });
  // The format has a spare column in a file without targets.
  state_->columns = keys == std::vector<std::string>{"data"} ? 2 : std::ssize(keys);
  for (const std::string& key : keys) {
    state_->declare(key, schema.at(key));
  }
  state_->writer.append("seqTags", Array(DType::string, {0}));
  state_->writer.append("seqLengths", Array(DType::int32, {0, state_->columns}));
}

HdfExampleWriter::~HdfExampleWriter() = default;

void HdfExampleWriter::add(const Example& example) {
  std::vector<int32_t> lengths;
  for (const std::string& key : state_->keys) {
    const Array& values = example.data.at(key);
    if (values.length() > std::numeric_limits<int32_t>::max()) {
      throw Error("sequence '{}': the key '{}' has too many frames for an HDF file", example.tag, key);
    }
    state_->writer.append(place_of(key), values);
    lengths.push_back(int32_t(values.length()));
  }
  lengths.resize(state_->columns);
  state_->writer.append("seqLengths", Array::of(std::move(lengths), {1, state_->columns}));
  state_->writer.append("seqTags", Array::of(std::vector{example.tag}));
  ++state_->count;
}

void HdfExampleWriter::commit() {
  state_->writer.set_attribute("/", "numSeqs", scalar(state_->count));
  state_->writer.commit();
}

}  // namespace rtrain
