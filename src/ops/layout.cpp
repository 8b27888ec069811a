#include "ops/layout.h"

#include <algorithm>
#include <numeric>

#include "ops/differentiable.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

template <typename Entry>
Layout::Rule for_each_row(Entry entry) {
  return [entry](const Layout& layout) {
    std::vector<int64_t> result;
    result.reserve(layout.rows());
    for (int64_t sequence = 0; sequence < layout.size(); ++sequence) {
      for (int64_t position = 0; position < layout.lengths()[sequence]; ++position) {
        result.push_back(entry(layout, sequence, position));
      }
    }
    return result;
  };
}

// It is converted on the host, which saves a launch.
at::Tensor send_index(std::vector<int64_t> values, at::ScalarType type, at::Device device) {
  return type == at::kLong ? to_device(std::move(values), device)
                           : to_tensor(to_array(to_device(std::move(values), at::kCPU).to(type)), device);
}

// int64 [size * max_length]: the row at each place of a padded array, and 0 in the padding.
const at::Tensor& rows_of_places(const Layout& sequences) {
  return sequences.index("rows of places", [](const Layout& layout) {
    std::vector<int64_t> rows(layout.size() * layout.max_length());
    for (int64_t i = 0; i < layout.size(); ++i) {
      const auto first = rows.begin() + i * layout.max_length();
      std::iota(first, first + layout.lengths()[i], layout.offsets()[i]);
    }
    return rows;
  });
}

const at::Tensor& padding_places(const Layout& sequences) {
  return sequences.index("padding", [](const Layout& layout) {
    std::vector<int64_t> places;
    for (int64_t i = 0; i < layout.size(); ++i) {
      for (int64_t position = layout.lengths()[i]; position < layout.max_length(); ++position) {
        places.push_back(i * layout.max_length() + position);
      }
    }
    return places;
  });
}

// LibTorch gathers whole rows several times as fast as it scatters them, so padding and its gradients only gather.
at::Tensor spread_rows(const at::Tensor& values, const at::Tensor& rows, const at::Tensor& padding,
                       const at::Scalar& filler) {
  return values.index_select(0, rows).index_fill_(0, padding, filler);
}

}  // namespace

Layout::Layout(Lengths lengths, at::Device device, Nesting nesting, FrameTimes times)
    : lengths_(std::move(lengths)), offsets_{0}, device_(device), nesting_(std::move(nesting)), times_(times) {
  for (const int64_t length : lengths_) {
    offsets_.push_back(offsets_.back() + length);
    max_length_ = std::max(max_length_, length);
  }
}

LayoutPtr Layout::make(Lengths lengths, at::Device device, Nesting nesting, FrameTimes times) {
  return std::make_shared<const Layout>(std::move(lengths), device, std::move(nesting), times);
}

std::shared_ptr<Layout> Layout::make_filled(Lengths lengths, int64_t longest, at::Device device) {
  auto layout = std::make_shared<Layout>(std::move(lengths), device, Nesting{});
  TORCH_INTERNAL_ASSERT(layout->max_length_ <= longest);
  layout->max_length_ = longest;
  layout->is_filled_ = true;
  return layout;
}

void Layout::change_lengths(Lengths lengths) {
  Layout next(std::move(lengths), device_, {});
  TORCH_INTERNAL_ASSERT(next.size() == size() && next.rows() == rows() && next.max_length_ <= max_length_);
  lengths_ = std::move(next.lengths_);
  offsets_ = std::move(next.offsets_);
  for (const auto& [name, index] : indices_) {
    index.values.copy_(send_index(index.rule(*this), index.values.scalar_type(), device_));
  }
}

const at::Tensor& Layout::positions() const {
  return index("positions", for_each_row([](const Layout&, int64_t, int64_t position) { return position; }));
}

const at::Tensor& Layout::sequence_of_row() const {
  return index("sequences", for_each_row([](const Layout&, int64_t sequence, int64_t) { return sequence; }));
}

const at::Tensor& Layout::padded_places() const {
  return index("padded", for_each_row([](const Layout& layout, int64_t sequence, int64_t position) {
                 return sequence * layout.max_length() + position;
               }));
}

at::Tensor Layout::padded(const at::Tensor& values, const at::Scalar& filler) const {
  const int64_t longest = std::max<int64_t>(max_length_, 1);
  if (rows() == 0) {
    Shape shape = values.sizes().vec();
    shape[0] = size() * longest;
    return values.new_full(shape, filler).index_copy_(0, padded_places(), values).unflatten(0, {size(), longest});
  }
  return ops::differentiable({values},
                             [&]() -> ops::ForwardResult {
                               const auto backward = [](const at::Tensor& gradient, const ops::Tensors& saved) {
                                 return ops::Tensors{gradient.index_select(0, saved[0])};
                               };
                               return {spread_rows(values, rows_of_places(*this), padding_places(*this), filler),
                                       {padded_places()},
                                       backward};
                             })
      .unflatten(0, {size(), longest});
}

at::Tensor Layout::unpadded(const at::Tensor& padded) const {
  const at::Tensor places = (padded.size(1) == max_length_ ? padded : padded.slice(1, 0, max_length_)).flatten(0, 1);
  return ops::differentiable({places}, [&]() -> ops::ForwardResult {
    const auto backward = [](const at::Tensor& gradient, const ops::Tensors& saved) {
      return ops::Tensors{spread_rows(gradient, saved[0], saved[1], 0)};
    };
    return {places.index_select(0, padded_places()), {rows_of_places(*this), padding_places(*this)}, backward};
  });
}

const at::Tensor& Layout::lengths_on_device() const { return index("lengths", &Layout::lengths); }

const at::Tensor& Layout::offsets_on_device() const { return index("offsets", &Layout::offsets); }

const at::Tensor& Layout::index(const std::string& name, Rule rule, at::ScalarType type) const {
  auto found = indices_.find(name);
  if (found == indices_.end()) {
    at::Tensor values = send_index(rule(*this), type, device_);
    found = indices_.emplace(name, Index{std::move(values), std::move(rule)}).first;
  }
  return found->second.values;
}

Sequences Sequences::select(int64_t index) const {
  const int64_t length = layout->lengths().at(index);
  return {values.narrow(0, layout->offsets()[index], length), Layout::make({length}, layout->device())};
}

}  // namespace rtrain
