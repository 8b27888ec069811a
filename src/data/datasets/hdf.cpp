#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_set>

#include "base/text.h"
#include "data/datasets/classes.h"
#include "data/joined_corpus.h"
#include "data/provenance.h"
#include "formats/hdf_file.h"

namespace rtrain::datasets {
namespace {

// Writers fill the place of unknown names with "dummy-label", or with KEY-class-0, KEY-class-1 ...
bool are_real_names(std::span<const std::string> names, const std::string& key) {
  const std::unordered_set<std::string_view> distinct(names.begin(), names.end());
  return distinct.size() == names.size() && names[0] != "dummy-label" && names[0] != key + "-class-0" &&
         std::ranges::all_of(names,
                             [](const std::string& name) { return find_invalid_utf8(name) == std::string::npos; });
}

VocabularyPtr read_label_names(const HdfFile& file, const std::string& place, const std::string& key, int64_t classes) {
  if (!file.has(place)) {
    return nullptr;
  }
  const HdfArray stored = file.array(place);
  if (stored.dtype() != DType::string || stored.shape() != Shape{classes}) {
    return nullptr;
  }
  const Array all = stored.read_all();
  const std::span<std::string> names = all.values<std::string>();
  return are_real_names(names, key) ? make_word_vocabulary({names.begin(), names.end()}) : nullptr;
}

// The first number of an attribute, if it is a count.
std::optional<int64_t> read_dim(const HdfFile& file, const std::string& object, const std::string& name) {
  const std::optional<Array> attribute = file.attribute(object, name);
  if (!attribute || attribute->size() == 0 || attribute->dtype() == DType::string) {
    return std::nullopt;
  }
  const int64_t dim = attribute->cast(DType::int64).values<int64_t>()[0];
  return dim > 0 ? std::optional(dim) : std::nullopt;
}

// RETURNN's writer stores the dim 1 where it is given none, whatever the numbers are.
bool starts_with_other_than_zeros(const HdfArray& values) {
  constexpr int64_t kLookedAt = 1 << 16;
  const Array start = values.read(0, std::min(kLookedAt, values.shape()[0]));
  return std::ranges::any_of(start.bytes(), [](std::byte byte) { return byte != std::byte{0}; });
}

class HdfCorpus final : public Corpus {
 public:
  explicit HdfCorpus(const HdfFile& file) : stamp_(file.stamp()) {
    read_tags(file);
    if (file.has("inputs")) {
      add_key(file, "data", "inputs", read_dim(file, "/", "inputPattSize"));
    }
    const bool has_inputs = !keys_.empty();
    for (const std::string& key :
         file.has("targets/data") ? file.children("targets/data") : std::vector<std::string>{}) {
      add_key(file, key, "targets/data/" + key, read_dim(file, "targets/size", key));
    }
    if (keys_.empty()) {
      throw InputError("{}: has neither inputs nor targets/data", file.path());
    }
    read_lengths(file, has_inputs && keys_.size() == 1);
  }

  // A corpus of many files keeps only one copy of the names.
  Schema schema_with_label_names(const HdfFile& file) const {
    Schema schema = schema_;
    for (auto& [key, field] : schema) {
      if (field.classes) {
        const std::string place = key == "data" && file.has("inputs") ? "labels" : "targets/labels/" + key;
        field.vocab = read_label_names(file, place, key, *field.classes);
        field.vocab_is_names_only = true;
        field.classes_is_placeholder = field.classes == 1 && !field.vocab;
      }
    }
    return schema;
  }

  Schema schema() const override { return schema_; }
  int64_t size() const override { return tags_.length(); }
  std::string tag(int64_t index) const override { return tags_.values<std::string>()[index]; }
  double sort_key(int64_t index) const override { return double(keys_[0].length(index)); }
  int64_t length(int64_t index, const std::string& key) const override {
    return std::ranges::find(keys_, key, &Key::name)->length(index);
  }

  Example get(int64_t index, Rng& /*rng*/) const override {
    Example example{tag(index), {}};
    for (const Key& key : keys_) {
      example.data.emplace(key.name, key.values.read(key.starts[index], key.starts[index + 1]));
    }
    return example;
  }

  Provenance provenance() const override {
    Provenance result;
    result.add_file(digest_.value(), stamp_);
    return result;
  }

 private:
  struct Key {
    std::string name;
    HdfArray values;
    Indices starts{0};

    int64_t length(int64_t index) const { return starts[index + 1] - starts[index]; }
  };

  void read_tags(const HdfFile& file) {
    const HdfArray tags = file.array("seqTags");
    if (tags.shape().size() != 1 || (tags.dtype() != DType::string && tags.shape()[0] > 0)) {
      throw InputError("{}: seqTags is {} {}, but must be a list of strings", file.path(), name_of(tags.dtype()),
                       tags.shape());
    }
    tags_ = tags.read_all();
    digest_.add(stamp_.digest);
    for (int64_t index = 0; index < size(); ++index) {
      digest_.add(tag(index));
    }
  }

  void add_key(const HdfFile& file, const std::string& name, const std::string& place, std::optional<int64_t> dim) {
    const HdfArray values = file.array(place);
    if (values.shape().empty()) {
      throw InputError("{}: {} is a scalar, but must hold all sequences joined along its first axis", file.path(),
                       place);
    }
    Field field{.dtype = values.dtype(), .frame_shape = {values.shape().begin() + 1, values.shape().end()}};
    if (is_integer(field.dtype) && field.frame_shape.empty()) {
      field.classes = dim == 1 && starts_with_other_than_zeros(values) ? std::nullopt : dim;
    }
    if (!schema_.emplace(name, field).second) {
      throw InputError("{}: both inputs and {} would be the key 'data'", file.path(), place);
    }
    keys_.push_back({name, values});
  }

  void read_lengths(const HdfFile& file, bool may_have_spare_column) {
    const HdfArray stored = file.array("seqLengths");
    const Shape expected{size(), std::ssize(keys_)};
    // In the oldest files all keys share one column.
    const bool is_shared = stored.shape() == Shape{size()};
    const bool shape_fits =
        is_shared || stored.shape() == expected || (may_have_spare_column && stored.shape() == Shape{size(), 2});
    if (!is_integer(stored.dtype()) || !shape_fits) {
      throw InputError("{}: seqLengths is {} {}, but must be integers {}: a row for each tag, a column for each key",
                       file.path(), name_of(stored.dtype()), stored.shape(), expected);
    }
    const Array table = stored.read_all().cast(DType::int64);
    const std::span<int64_t> lengths = table.values<int64_t>();
    for (size_t column = 0; column < keys_.size(); ++column) {
      Key& key = keys_[column];
      const int64_t frames = key.values.shape()[0];
      for (int64_t index = 0; index < size(); ++index) {
        const int64_t length = lengths[is_shared ? index : index * table.shape()[1] + column];
        digest_.add(length);
        if (length < 0 || length > frames - key.starts.back()) {
          throw InputError("{}: seqLengths gives '{}' the length {} for the key '{}', of which only {} frames are left",
                           file.path(), excerpt(tag(index), 200), length, key.name, frames - key.starts.back());
        }
        key.starts.push_back(key.starts.back() + length);
      }
    }
  }

  FileStamp stamp_;
  Digest digest_;
  Array tags_;
  // In the order of the columns of seqLengths.
  std::vector<Key> keys_;
  Schema schema_;
};

}  // namespace

SourcePtr make_hdf(const Options& options, const OrderingOptions& ordering) {
  std::vector<CorpusPtr> parts;
  Schema schema;
  const std::vector<Path> paths = read_files(options, "files");
  for (const Path& path : paths) {
    const HdfFile file(path);
    if (!file.has("seqTags")) {
      throw InputError("{}: has no seqTags, so it is not in HDFDataset's layout{}", path,
                       file.has("streams") ? ", but in NextGenHDFDataset's" : "");
    }
    // A writer that got no sequence never made the arrays. Such a file counts only if there is no other.
    if (!file.has("inputs") && file.array("seqTags").shape() == Shape{0} &&
        (!parts.empty() || &path != &paths.back())) {
      continue;
    }
    const auto part = std::make_shared<HdfCorpus>(file);
    const Schema own = part->schema_with_label_names(file);
    schema = parts.empty() ? own : common_schema(schema, own, path.string());
    parts.push_back(part);
  }
  return make_ordered(std::make_shared<JoinedCorpus>(parts, schema), ordering);
}

}  // namespace rtrain::datasets
