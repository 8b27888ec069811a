#include <pybind11/numpy.h>

#include <cstring>

#include "python/interpreter.h"
#include "rtrain/data.h"

namespace rtrain::python {
namespace {

// An entry of `map_outputs`. What it does not say stays as in the member's key of that name.
Field read_mapped_field(const Options& options, const Field* before) {
  Field field = before != nullptr ? *before : Field();
  if (options.find("vocab")) {
    return Field::labels(make_vocabulary(options.at("vocab")));
  }
  const bool is_labels = options.get("sparse", field.classes.has_value());
  if (options.find("dim") || is_labels != field.classes.has_value()) {
    const int64_t dim = options.at_least("dim", 1);
    if (field.dim() != dim || is_labels != field.classes.has_value()) {
      field = is_labels ? Field{.dtype = DType::int32, .classes = dim} : Field{.frame_shape = {dim}};
    }
  }
  if (options.find("dtype")) {
    field.dtype = dtype_named(options.choice("dtype", {"float32", "float64", "int32", "int64", "uint8", "bool"}));
  }
  field.has_time = options.get("has_time", field.has_time);
  return field;
}

Schema read_mapped_schema(const Options& options, Schema member) {
  if (!options.find("map_outputs")) {
    return member;
  }
  const Options outputs = options.child("map_outputs");
  Schema schema;
  for (const std::string& key : outputs.keys()) {
    schema[key] = read_mapped_field(outputs.child_or_empty(key), member.contains(key) ? &member.at(key) : nullptr);
  }
  return schema;
}

// A copy, which the function may change. A key without time has no axis for it.
py::object to_numpy(const Array& array, const Field& field) {
  if (array.dtype() == DType::string) {
    py::list texts;
    for (const std::string& text : array.values<std::string>()) {
      texts.append(text);
    }
    return field.has_time ? py::object(texts) : texts[0];
  }
  const Array numbers = array.dtype() == DType::bfloat16 ? array.cast(DType::float32) : array;
  return py::array(py::dtype(std::string(name_of(numbers.dtype()))),
                   field.has_time ? array.shape() : array.frame_shape(), numbers.data());
}

Array from_numpy(py::handle value, const Field& field) {
  if (field.dtype == DType::string) {
    std::vector<std::string> texts;
    for (const py::handle text :
         field.has_time ? py::tuple(py::reinterpret_borrow<py::object>(value)) : py::tuple(py::make_tuple(value))) {
      texts.push_back(py::str(text));
    }
    return Array::of(std::move(texts));
  }
  const py::array numbers = bridge("as_type")(value, std::string(name_of(field.dtype)));
  Shape shape(numbers.shape(), numbers.shape() + numbers.ndim());
  if (!field.has_time && !(field.frame_shape.empty() && shape == Shape{1})) {
    shape.insert(shape.begin(), 1);
  }
  Array array(field.dtype, shape);
  std::memcpy(array.data(), numbers.data(), array.bytes().size());
  return array;
}

class MappedCorpus final : public Corpus {
 public:
  MappedCorpus(CorpusPtr member, Schema schema, SharedObject function)
      : member_(std::move(member)),
        member_schema_(member_->schema()),
        schema_(std::move(schema)),
        function_(std::move(function)) {}

  Schema schema() const override { return schema_; }
  int64_t size() const override { return member_->size(); }
  std::string tag(int64_t index) const override { return member_->tag(index); }
  double sort_key(int64_t index) const override { return member_->sort_key(index); }
  Provenance provenance() const override { return member_->provenance(); }
  std::optional<Placement> placement(int64_t index) const override { return member_->placement(index); }

  Example get(int64_t index, Rng& rng) const override {
    const uint64_t seed = rng.derive("map_seq").next();
    Example example = member_->get(index, rng);
    with_python([&] {
      py::dict given;
      for (const auto& [key, array] : std::exchange(example.data, {})) {
        given[py::str(key)] = to_numpy(array, member_schema_.at(key));
      }
      const py::dict mapped = bridge("map_sequence")(*function_, given, seed);
      for (const auto& [key, field] : schema_) {
        if (!mapped.contains(key)) {
          throw Error("map_seq returns no key '{}'; map_outputs lists the keys that it returns", key);
        }
        example.data.emplace(key, from_numpy(mapped[py::str(key)], field));
      }
    });
    std::erase_if(example.sample_rates,
                  [&](const auto& rate) { return !schema_.contains(rate.first) || !schema_.at(rate.first).audio; });
    return example;
  }

 private:
  CorpusPtr member_;
  Schema member_schema_, schema_;
  SharedObject function_;
};

class MappedSource final : public Source {
 public:
  MappedSource(const Options& options, const OrderingOptions& ordering)
      : member_(make_source(options.child("dataset"), ordering)),
        schema_(read_mapped_schema(options, member_->schema())) {
    with_python_at(options.at("map_seq"), [&] { function_ = share(load_code(options, "map_seq")); });
  }

  Schema schema() const override { return schema_; }
  Indices order(int64_t epoch, Shard worker) override { return member_->order(epoch, worker); }

  CorpusPtr corpus(int64_t epoch) override {
    const CorpusPtr inner = member_->corpus(epoch);
    return cache_.get({inner}, [&] { return std::make_shared<MappedCorpus>(inner, schema_, function_); });
  }

 private:
  SourcePtr member_;
  Schema schema_;
  SharedObject function_;
  CorpusCache cache_;
};

}  // namespace

void register_postprocessing_dataset(Registry& registry) {
  const auto open = [](const Options& options, const OrderingOptions& ordering) {
    return std::make_unique<MappedSource>(options, ordering);
  };
  const auto describe = [](const Options& options) {
    const std::optional<Schema> member = describe_source(options.child("dataset"));
    return member ? std::optional(read_mapped_schema(options, *member)) : std::nullopt;
  };
  registry.add<DatasetClass>("PostprocessingDataset", {open, describe});
}

}  // namespace rtrain::python
