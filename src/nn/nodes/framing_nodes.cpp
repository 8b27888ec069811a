#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <algorithm>
#include <string>

#include "nn/class_groups.h"
#include "nn/nodes/operands.h"
#include "ops/transfer.h"

// The nodes that add frames at the ends of sequences, or cut sequences into pieces and join them again.
namespace rtrain {
namespace {

at::Tensor filled_rows(const at::Tensor& like, int64_t rows, const at::Scalar& value) {
  Shape shape = like.sizes().vec();
  shape[0] = rows;
  return like.new_full(shape, value);
}

class Pad final : public Node {
 public:
  Pad(const Options& options, NodeBuilder& build) : min_length_(options.at_least("min_length", 0, 0)) {
    const bool only_fills_up = options.find("min_length") && !options.find("padding");
    const auto padding = only_fills_up ? std::vector<int64_t>{0, 0} : options.get<std::vector<int64_t>>("padding");
    if (padding.size() != 2 || padding[0] < 0 || padding[1] < 0) {
      throw options.error("padding", "two numbers of frames are needed, [left, right], neither below 0");
    }
    left_ = padding[0];
    right_ = padding[1];
    const Spec input = build.input("from");
    require_time(options.at("from"), input);
    value_ = read_value(options, input);
    build.output(input);
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    const Layout& before = *inputs[0].layout;
    Lengths lengths = before.lengths();
    for (int64_t& length : lengths) {
      length = std::max(length + left_ + right_, min_length_);
    }
    const LayoutPtr after =
        before.with_lengths(std::move(lengths), {before.times().step, before.times().start_of(-left_)});
    const at::Tensor& places =
        after->index("rows before padding", [left = left_, own = before.lengths()](const Layout& padded) {
          std::vector<int64_t> rows;
          for (int64_t i = 0; i < padded.size(); ++i) {
            for (int64_t position = 0; position < own[i]; ++position) {
              rows.push_back(padded.offsets()[i] + left + position);
            }
          }
          return rows;
        });
    const at::Tensor& x = inputs[0].values;
    return {{filled_rows(x, after->rows(), value_).index_copy_(0, places, x), after}};
  }

  std::vector<int64_t> prepended_labels() const override {
    return value_.isIntegral(/*includeBool=*/false) ? std::vector(left_, value_.toLong()) : std::vector<int64_t>();
  }

 private:
  static at::Scalar read_value(const Options& options, const Spec& input) {
    if (input.kind == Spec::Kind::real) {
      return options.get("value", 0.0);
    }
    if (const std::optional<Setting> written = options.find("value"); written && written->is_bool()) {
      return written->as<bool>();
    }
    const int64_t value = options.get("value", 0);
    if (input.classes && (value < 0 || value >= *input.classes)) {
      throw options.error("value", "{} is not a label of '{}', whose labels run from 0 to {}", value,
                          options.get<std::string>("from"), *input.classes - 1);
    }
    return value;
  }

  int64_t min_length_;
  int64_t left_;
  int64_t right_;
  at::Scalar value_;
};

// Joins values along time.
class Append final : public Node {
 public:
  Append(const Options& options, NodeBuilder& build) {
    std::optional<Spec> first;
    for (const Setting& part : options.at("from").items()) {
      const Spec spec = build.input(part);
      require_time(part, spec);
      if (first && spec.describe() != first->describe()) {
        throw part.error("'{}' is {}, but the first part is {}", part.as<std::string>(), spec.describe(),
                         first->describe());
      }
      first = first.value_or(spec);
    }
    if (!first) {
      throw options.error("from", "at least one part is needed");
    }
    build.output(*first);
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    const Layout& first = *inputs[0].layout;
    std::vector<at::Tensor> parts;
    for (const Sequences& input : inputs) {
      require_same_sequences(first, *input.layout);
      parts.push_back(input.values);
    }
    Lengths lengths(first.size());
    std::vector<int64_t> rows;
    for (int64_t i = 0; i < first.size(); ++i) {
      int64_t part_start = 0;
      for (const Sequences& input : inputs) {
        for (int64_t row = input.layout->offsets()[i]; row < input.layout->offsets()[i + 1]; ++row) {
          rows.push_back(part_start + row);
        }
        lengths[i] += input.layout->lengths()[i];
        part_start += input.layout->rows();
      }
    }
    return {{at::cat(parts).index_select(0, to_device(std::move(rows), first.device())),
             first.with_lengths(std::move(lengths))}};
  }
};

class Chunk final : public Node {
 public:
  struct Pieces {
    LayoutPtr layout;
    // For each of their rows, the row of the whole sequences.
    std::vector<int64_t> rows;
  };

  Chunk(const Options& options, NodeBuilder& build)
      : size_(options.at_least("chunk_size", 1)), step_(options.at_least("chunk_step", 1)) {
    if (step_ > size_) {
      throw options.error("chunk_step", "a step of {} would skip frames; use at most the chunk_size, {}", step_, size_);
    }
    Spec spec = build.input("from");
    require_time(options.at("from"), spec);
    ++spec.nesting;
    build.output(spec);
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    Pieces pieces = cut(inputs[0].layout);
    const at::Tensor rows = to_device(std::move(pieces.rows), pieces.layout->device());
    return {{inputs[0].values.index_select(0, rows), pieces.layout}};
  }

  bool overlaps() const { return step_ < size_; }

  Pieces cut(const LayoutPtr& whole) const {
    Lengths lengths;
    Layout::Nesting nesting = {.outer = whole, .owners = {}};
    std::vector<int64_t> rows;
    for (int64_t i = 0; i < whole->size(); ++i) {
      const int64_t length = whole->lengths()[i];
      const int64_t count = 1 + (std::max<int64_t>(length - size_, 0) + step_ - 1) / step_;
      for (int64_t start = 0; start < count * step_; start += step_) {
        lengths.push_back(std::min(size_, length - start));
        nesting.owners.push_back(i);
        for (int64_t position = 0; position < lengths.back(); ++position) {
          rows.push_back(whole->offsets()[i] + start + position);
        }
      }
    }
    return {Layout::make(std::move(lengths), whole->device(), std::move(nesting)), std::move(rows)};
  }

 private:
  int64_t size_;
  int64_t step_;
};

class Unchunk final : public Node {
 public:
  Unchunk(const Options& options, NodeBuilder& build) : name_(options.get<std::string>("from")) {
    const Setting chunking = options.at("chunking_layer");
    chunk_ = dynamic_cast<const Chunk*>(&build.borrow(chunking));
    if (chunk_ == nullptr) {
      throw chunking.error("'{}' is not a chunk node", chunking.as<std::string>());
    }
    Spec spec = build.input("from");
    require_time(options.at("from"), spec);
    require_same_nesting(options.at("from"), spec, build.peek(chunking));
    if (spec.kind != Spec::Kind::real && chunk_->overlaps()) {
      throw options.error("from", "'{}' is {}, but only floats can be averaged where chunks overlap", name_,
                          spec.describe());
    }
    --spec.nesting;
    build.output(spec);
  }

  Outputs forward(const Inputs& inputs, Context& /*context*/) const override {
    const Sequences& x = inputs[0];
    const LayoutPtr& whole = x.layout->nesting().outer;
    Chunk::Pieces pieces = chunk_->cut(whole);
    require_same_lengths(*x.layout, name_, *pieces.layout, chunk_->path());
    if (!chunk_->overlaps()) {
      return {{x.values, whole}};
    }

    std::vector<float> copies(whole->rows());
    for (const int64_t row : pieces.rows) {
      ++copies[row];
    }
    Shape column(x.values.dim(), 1);
    column[0] = whole->rows();
    const at::Tensor counts = to_tensor(Array::of(std::move(copies), column), whole->device());
    const at::Tensor rows = to_device(std::move(pieces.rows), whole->device());
    const at::Tensor terms = x.values.to(at::kFloat);
    const at::Tensor sums = filled_rows(terms, whole->rows(), 0).index_add_(0, rows, terms);
    return {{(sums / counts).to(x.values.scalar_type()), whole}};
  }

 private:
  std::string name_;
  const Chunk* chunk_;
};

}  // namespace

void register_framing_nodes(Registry& registry) {
  registry.add<NodeClass>("pad", maker_of<Pad>());
  registry.add<NodeClass>("append", maker_of<Append>());
  registry.add<NodeClass>("chunk", maker_of<Chunk>());
  registry.add<NodeClass>("unchunk", maker_of<Unchunk>());
}

}  // namespace rtrain
