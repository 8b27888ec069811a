#include "ops/layout.h"

#include <algorithm>

#include "ops/transfer.h"

namespace rtrain {
namespace {

template <typename Entry>
std::vector<int64_t> for_each_row(const Layout& layout, const Entry& entry) {
  std::vector<int64_t> result;
  result.reserve(layout.rows());
  for (int64_t sequence = 0; sequence < layout.size(); ++sequence) {
    for (int64_t position = 0; position < layout.lengths()[sequence]; ++position) {
      result.push_back(entry(sequence, position));
    }
  }
  return result;
}

}  // namespace

Layout::Layout(Lengths lengths, at::Device device, Nesting nesting)
    : lengths_(std::move(lengths)), offsets_{0}, device_(device), nesting_(std::move(nesting)) {
  for (const int64_t length : lengths_) {
    offsets_.push_back(offsets_.back() + length);
    max_length_ = std::max(max_length_, length);
  }
}

LayoutPtr Layout::make(Lengths lengths, at::Device device, Nesting nesting) {
  return std::make_shared<const Layout>(std::move(lengths), device, std::move(nesting));
}

const at::Tensor& Layout::positions() const {
  return index("positions", [&] { return for_each_row(*this, [](int64_t, int64_t position) { return position; }); });
}

const at::Tensor& Layout::sequence_of_row() const {
  return index("sequences", [&] { return for_each_row(*this, [](int64_t sequence, int64_t) { return sequence; }); });
}

const at::Tensor& Layout::padded_places() const {
  return index("padded", [&] {
    return for_each_row(*this, [&](int64_t sequence, int64_t position) { return sequence * max_length_ + position; });
  });
}

const at::Tensor& Layout::index(const std::string& name, const std::function<std::vector<int64_t>()>& compute) const {
  if (const auto found = indices_.find(name); found != indices_.end()) {
    return found->second;
  }
  return indices_.emplace(name, to_tensor(Array::of(compute()), device_)).first->second;
}

Sequences Sequences::select(int64_t index) const {
  const int64_t length = layout->lengths().at(index);
  return {values.narrow(0, layout->offsets()[index], length), Layout::make({length}, layout->device())};
}

}  // namespace rtrain
