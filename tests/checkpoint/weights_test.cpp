#include "checkpoint/weights.h"

#include <deque>
#include <numeric>

#include "config/config.h"
#include "formats/checkpoint_file.h"
#include "formats/literal.h"
#include "formats/support.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

Array numbered(float first, Shape shape) {
  std::vector<float> numbers(element_count(shape));
  std::iota(numbers.begin(), numbers.end(), first);
  return Array::of(std::move(numbers), std::move(shape));
}

// Parameters without a network, and a folder with files for them.
class BareModel {
 public:
  explicit BareModel(const std::map<std::string, Shape>& shapes) {
    for (const auto& [name, shape] : shapes) {
      parameters.push_back({name, {}, "node", "class", &storage_.emplace_back(Parameter{.shape = shape})});
    }
  }

  Path save(const std::string& name, const Value::Dict& tensors) const {
    write_safetensors(folder_.path() / name, tensors);
    return folder_.path() / name;
  }

  LoadedWeights load(const std::string& entries, const Checkpoint* checkpoint = nullptr) const {
    const Config config = Config::parse("preload_from_files: " + entries, folder_.path() / "config.yaml");
    const std::vector<Preload> preloads = read_preloads(config.root());
    config.root().reject_unread();
    return load_weights(parameters, checkpoint, preloads, parameters);
  }

  // The loaded parameters as text.
  std::string load_mapped(const Value::Dict& tensors, const std::string& rules, const std::string& more = "") const {
    save("a.safetensors", tensors);
    load("{a: {filename: a.safetensors, " + more + "var_name_mapping: {" + rules + "}}}");
    return values();
  }

  std::string values() const {
    Value all = state_dict(parameters);
    for (auto& [name, tensor] : all.as_dict()) {
      tensor = tensor.as_array().cast(DType::int64);
    }
    return to_literal(all);
  }

  std::vector<NamedParameter> parameters;

 private:
  std::deque<Parameter> storage_;
  test::ScratchFolder folder_;
};

// Makes the parameter `w` from the tensors a [4], b [2] and m [2, 3].
std::string transformed(const Shape& shape, const std::string& rule) {
  const Value::Dict tensors{{"a", numbered(0, {4})}, {"b", numbered(10, {2})}, {"m", numbered(0, {2, 3})}};
  const std::string all = BareModel({{"w", shape}}).load_mapped(tensors, "w: " + rule);
  return all.substr(6, all.size() - 7);
}

TEST_CASE("a parameter can be a tensor transposed, split or joined") {
  CHECK(transformed({2}, "b") == "[10, 11]");
  CHECK(transformed({3, 2}, "{from: m, transpose: true}") == "[[0, 3], [1, 4], [2, 5]]");
  CHECK(transformed({2, 3}, "{from: m, transpose: [0, 1]}") == "[[0, 1, 2], [3, 4, 5]]");
  CHECK(transformed({2}, "{from: a, split: 2, part: 1}") == "[2, 3]");
  CHECK(transformed({2}, "{from: a, split: 2, part: 1, interleave: 2}") == "[1, 3]");
  CHECK(transformed({2, 2}, "{from: m, split: [1, 2], part: 1, axis: -1, transpose: true}") == "[[1, 4], [2, 5]]");
  CHECK(transformed({6}, "{from: [a, b]}") == "[0, 1, 2, 3, 10, 11]");
  CHECK(transformed({8}, "{from: [a, {zeros: 2}, b], interleave: 2}") == "[0, 1, 0, 10, 2, 3, 0, 11]");
  CHECK(transformed({2, 6}, "{from: [m, m], axis: 1, interleave: 3}") == "[[0, 0, 1, 1, 2, 2], [3, 3, 4, 4, 5, 5]]");
  CHECK(transformed({2}, "{from: {from: [a, b], interleave: 2}, split: [4, 2], part: 1, interleave: 2}") == "[10, 11]");
}

TEST_CASE("a transform that does not fit its tensors is refused") {
  CHECK_REFUSED(transformed({2, 3}, "{from: m, transpose: true}"), "w is [3, 2] there and [2, 3] here");
  CHECK_REFUSED(transformed({4}, "{from: a, transpose: true}"), "cannot make w: this `transpose` is for 2 axes");
  CHECK_REFUSED(transformed({4}, "{from: m, transpose: [1, 1]}"), "each axis once");
  CHECK_REFUSED(transformed({1}, "{from: a, split: 3, part: 0}"), "cannot be split into 3 equal parts");
  CHECK_REFUSED(transformed({1}, "{from: a, split: [1, 2], part: 0}"), "cannot be split into [1, 2]");
  CHECK_REFUSED(transformed({2}, "{from: a, split: 2, part: 2}"), "there are 2 parts");
  CHECK_REFUSED(transformed({2}, "{from: a, split: 2, part: 0, axis: 1}"), "has no axis 1");
  CHECK_REFUSED(transformed({6}, "{from: [a, m]}"), "[4] and [2, 3] cannot be joined");
  CHECK_REFUSED(transformed({6}, "{from: [a, b], interleave: 4}"), "does not divide a part of size 2");
  CHECK_REFUSED(transformed({3}, "{from: [a, b], split: 2, part: 0}"), "both join and split");
  CHECK_REFUSED(transformed({6}, "{from: [a, c]}"), "names 'c', which");
  CHECK_REFUSED(transformed({4}, "{from: a, interleave: 2}"), "interleave");
  CHECK_REFUSED(transformed({4}, "a.*"), "has a * for which");
}

TEST_CASE("one rule serves all layers, and a rule for a single layer beats it") {
  const std::map<std::string, Shape> shapes{{"l.0.w", {1}}, {"l.1.w", {1}}, {"l.10.w", {1}}};
  const Value::Dict tensors{{"h0", numbered(5, {1})}, {"h10", numbered(6, {1})}, {"x", numbered(7, {1})}};
  CHECK(BareModel(shapes).load_mapped(tensors, "l.*.w: h*, l.1.w: x") == "{'l.0.w': [5], 'l.1.w': [7], 'l.10.w': [6]}");
  CHECK(BareModel(shapes).load_mapped(tensors, "l.*.w: h*", "ignore_missing: true, ") ==
        "{'l.0.w': [5], 'l.10.w': [6]}");
  CHECK_REFUSED(BareModel(shapes).load_mapped(tensors, "l.*.w: h*"), "names 'h1', which");
  CHECK_REFUSED(BareModel(shapes).load_mapped(tensors, "l.*.w: g*", "ignore_missing: true, "), "names 'g0', which");
  CHECK_REFUSED(BareModel(shapes).load_mapped(tensors, "l.*.v: h*"), "the network has no such parameter");
}

TEST_CASE("a tensor that a rule uses no longer goes by its own name") {
  const std::map<std::string, Shape> shapes{{"a", {1}}, {"b", {1}}};
  const Value::Dict tensors{{"a", numbered(1, {1})}, {"b", numbered(2, {1})}};
  CHECK(BareModel(shapes).load_mapped(tensors, "a: b, b: a") == "{'a': [2], 'b': [1]}");
  CHECK(BareModel(shapes).load_mapped(tensors, "a: b", "ignore_missing: true, ") == "{'a': [2]}");
}

TEST_CASE("only the winning tensors are read, each once and the largest first") {
  const BareModel model({{"a", {1}}, {"b", {3}}, {"c", {2}}, {"d", {2}}});
  std::string order;
  LazyTensors tensors;
  for (const auto& [name, size] : std::map<std::string, int64_t>{{"a", 1}, {"b", 3}, {"c", 2}, {"d", 2}, {"e", 9}}) {
    const auto read = [&order, letter = name, length = size] {
      order += letter;
      return numbered(0, {length});
    };
    tensors.push_back({name, std::make_shared<LazyTensor>(LazyTensor{DType::float32, {size}, read})});
  }
  const Checkpoint checkpoint{"epoch.pt", LazyValue(tensors)};
  model.save("1.safetensors", {{"d", numbered(10, {2})}});
  model.save("2.safetensors", {{"d", numbered(20, {2})}});
  const auto supplied =
      model.load("{y: {filename: 2.safetensors}, x: {filename: 1.safetensors, init_for_train: always}}", &checkpoint);
  CHECK(order == "bca");
  CHECK(model.values() == "{'a': [0], 'b': [0, 1, 2], 'c': [0, 1], 'd': [10, 11]}");
  using enum LoadedWeights::Origin;
  CHECK((supplied.origins == decltype(supplied.origins){{"a", once}, {"b", once}, {"c", once}, {"d", always}}));
}

TEST_CASE("a frozen matrix stays in bfloat16 through a transform, and a trained one is saved as float32") {
  const BareModel model({{"frozen", {4, 4}}, {"trained", {4, 4}}});
  for (const NamedParameter& named : model.parameters) {
    named.parameter->role = Parameter::Role::matrix;
  }
  model.parameters[0].parameter->storage.type.reset();
  const Array half = to_array(to_tensor(numbered(0, {2, 4})).to(at::kBFloat16));
  model.load_mapped({{"m", half}}, "frozen: {from: [m, {zeros: [2, 4]}], transpose: true}, trained: {from: [m, m]}");
  const Value saved = state_dict(model.parameters);
  CHECK(saved.at("frozen").as_array().dtype() == DType::bfloat16);
  CHECK(saved.at("trained").as_array().dtype() == DType::float32);
}

}  // namespace
}  // namespace rtrain
