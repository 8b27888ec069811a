#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <set>

#include "base/error.h"
#include "base/take.h"
#include "base/text.h"
#include "formats/expansion.h"
#include "formats/pickle_graph.h"
#include "formats/random_access_file.h"
#include "formats/tensor_types.h"
#include "formats/torch_container.h"
#include "formats/torch_file.h"

namespace rtrain {
namespace {

using Kind = PickleObject::Kind;

// Protocol 2 has no bytes; it writes a call that encodes a string of code points below 256.
std::string pickled_bytes(const PickleObject& object) {
  if (object.kind != Kind::call || object.text != "_codecs.encode" || object.at(0).kind != Kind::string) {
    return std::string(object.kind == Kind::bytes || object.kind == Kind::string ? object.text : "");
  }
  const std::string text = replace_invalid_utf8(object.at(0).text);
  std::string bytes;
  for (const std::string_view character : split_code_points(text)) {
    bytes += character.size() == 1 ? character[0] : char(((character[0] & 0x03) << 6) | (character[1] & 0x3f));
  }
  return bytes;
}

// A learning rate that went through NumPy is stored as one of its scalars.
Value numpy_scalar(const PickleObject& call) {
  static const std::map<std::string_view, DType> kTypes{
      {"f8", DType::float64}, {"f4", DType::float32}, {"f2", DType::float16}, {"i8", DType::int64},
      {"i4", DType::int32},   {"i2", DType::int16},   {"i1", DType::int8},    {"u4", DType::uint32},
      {"u2", DType::uint16},  {"u1", DType::uint8},   {"b1", DType::uint8}};
  const auto type = kTypes.find(call.at(0).at(0).text);
  const std::string bytes = pickled_bytes(call.at(1));
  if (type == kTypes.end() || std::ssize(bytes) != size_of(type->second)) {
    return "<numpy scalar>";
  }
  const Array scalar(type->second, {});
  std::memcpy(scalar.data(), bytes.data(), bytes.size());
  const Array wide = scalar.cast(is_integer(scalar.dtype()) ? DType::int64 : DType::float64);
  return is_floating(wide.dtype()) ? Value(wide.values<double>()[0])
         : type->first == "b1"     ? Value(wide.values<int64_t>()[0] != 0)
                                   : Value(wide.values<int64_t>()[0]);
}

Shape sizes_of(const PickleObject& tuple) {
  Shape sizes;
  for (const PickleObject* size : tuple.items) {
    sizes.push_back(size->as_integer());
  }
  return sizes;
}

// Where a tensor lies in its storage, in elements.
struct View {
  std::string storage;
  const TensorType* type;
  int64_t offset;
  Shape shape;
  Shape strides;
  SignFlips flips;

  auto operator<=>(const View&) const = default;

  // From the first element to the last, gaps included. Nothing if that is negative or overflows.
  std::optional<int64_t> extent() const {
    int64_t elements = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      int64_t span = 0;
      if (strides[axis] < 0 || __builtin_mul_overflow(shape[axis] - 1, strides[axis], &span) ||
          __builtin_add_overflow(elements, span, &elements)) {
        return std::nullopt;
      }
    }
    return elements;
  }

  bool fits(int64_t storage_elements) const {
    const std::optional<int64_t> elements = extent();
    return elements && offset >= 0 && *elements <= storage_elements - offset;
  }

  bool is_contiguous() const {
    int64_t expected = 1;
    for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
      if (shape[axis] != 1 && strides[axis] != expected) {
        return false;
      }
    }
    return true;
  }

  // Copies the elements from `axis` inwards, and gives the end of what it wrote.
  std::byte* gather(const std::byte* source, std::byte* target, size_t axis, int64_t width) const {
    if (axis == shape.size()) {
      return std::copy_n(source, width, target);
    }
    for (int64_t i = 0; i < shape[axis]; ++i) {
      target = gather(source + i * strides[axis] * width, target, axis + 1, width);
    }
    return target;
  }
};

void read_view(const TorchContainer& container, const View& view, std::span<std::byte> target) {
  if (target.empty()) {
    return;
  }
  const int64_t width = view.type->width;
  if (view.is_contiguous()) {
    container.read(view.storage, view.offset * width, target);
  } else {
    const Array with_gaps(DType::uint8, {view.extent().value() * width});
    container.read(view.storage, view.offset * width, with_gaps.bytes());
    view.gather(with_gaps.bytes().data(), target.data(), 0, width);
  }
}

// A tensor's last argument, if it is a dict, has its flags.
SignFlips flips_of(const PickleObject& arguments) {
  SignFlips flips;
  const PickleObject& flags = *arguments.items.back();
  for (size_t i = 0; flags.kind == Kind::dict && i < flags.items.size(); i += 2) {
    flips.negated |= flags.at(i).text == "neg" && flags.at(i + 1).integer != 0;
    flips.conjugated |= flags.at(i).text == "conj" && flags.at(i + 1).integer != 0;
  }
  return flips;
}

class TorchReader {
 public:
  explicit TorchReader(const Path& file)
      : container_(TorchContainer::open(file)), file_bytes_(FileVersion::of(file).size) {}

  LazyValue open() {
    Value outline = container_->pickle().to_value([&](const PickleObject& object) { return interpret(object); });
    return {std::move(outline), tensors_};
  }

 private:
  Value interpret(const PickleObject& object) {
    if (object.kind == Kind::call) {
      return call(object.text, object);
    }
    return fmt::format("<{}>", object.kind == Kind::global  ? object.text
                               : object.kind == Kind::bytes ? "bytes"
                               : object.kind == Kind::set   ? "set"
                                                            : "storage");
  }

  Value call(std::string_view function, const PickleObject& arguments) {
    if (function == "torch._utils._rebuild_tensor_v2" || function == "torch._utils._rebuild_tensor") {
      return tensor(arguments, &TensorType::torch_storage, arguments.at(0).at(0).at(1).text);
    }
    if (function == "torch._utils._rebuild_tensor_v3") {
      std::string_view type_name = arguments.at(6).text;
      take_prefix(type_name, "torch.");
      return tensor(arguments, &TensorType::name, type_name);
    }
    if (function.starts_with("torch._utils._rebuild_parameter")) {
      return interpret(arguments.at(0));
    }
    if (function.starts_with("torch._tensor._rebuild_from_type")) {
      return call(excerpt(arguments.at(0).text), arguments.at(2));
    }
    if (function == "torch.Size") {
      return Value::list_of(sizes_of(arguments.at(0)));
    }
    if (function.starts_with("numpy.") && function.ends_with(".multiarray.scalar")) {
      return numpy_scalar(arguments);
    }
    if ((function == "torch.torch_version.TorchVersion" || function == "torch.device") &&
        arguments.at(0).kind == Kind::string) {
      return replace_invalid_utf8(arguments.at(0).text);
    }
    return fmt::format("<{}>", function);
  }

  // The arguments start with storage, offset, shape and strides; a storage's id is ("storage", type, key, ...).
  Value tensor(const PickleObject& arguments, std::string_view TensorType::* column, std::string_view type_name) {
    const TensorType* type = TensorType::find(column, type_name);
    if (type == nullptr) {
      return fmt::format("<tensor of {}>", excerpt(type_name));
    }
    const View view{std::string(arguments.at(0).at(0).at(2).text),
                    type,
                    arguments.at(1).as_integer(),
                    sizes_of(arguments.at(2)),
                    sizes_of(arguments.at(3)),
                    flips_of(arguments)};
    if (view.shape.size() > limits::kAxes || view.strides.size() != view.shape.size()) {
      throw InputError("a tensor has {} axes and {} strides", view.shape.size(), view.strides.size());
    }
    if (const auto known = indices_.find(view); known != indices_.end()) {
      return LazyValue::placeholder(known->second);
    }
    // Empty tensors have nothing to check, and do not count as tied.
    if (element_count(view.shape) > 0) {
      check(view);
      indices_[view] = tensors_.size();
    }
    const auto fill = [container = container_, view](std::span<std::byte> target) {
      read_view(*container, view, target);
    };
    tensors_.push_back(std::make_shared<LazyTensor>(stored_tensor(*type, view.shape, fill, view.flips)));
    return LazyValue::placeholder(tensors_.size() - 1);
  }

  void check(const View& view) {
    const int64_t storage_bytes = container_->storage_size(view.storage);
    const int64_t width = view.type->width;
    if (!view.fits(storage_bytes / width)) {
      throw InputError("a tensor of shape {} does not fit its storage of {} bytes", view.shape, storage_bytes);
    }
    const bool is_new_storage = verified_.insert(view.storage).second;
    all_storage_bytes_ += is_new_storage ? storage_bytes : 0;
    all_tensor_bytes_ += element_count(view.shape) * width;
    if (limits::expands_too_much(file_bytes_, std::max(all_storage_bytes_, all_tensor_bytes_))) {
      throw InputError("the file unpacks to {}", limits::too_much_expansion());
    }
    if (is_new_storage) {
      container_->verify(view.storage);
    }
  }

  std::shared_ptr<const TorchContainer> container_;
  int64_t file_bytes_;
  std::vector<std::shared_ptr<const LazyTensor>> tensors_;
  // Into `tensors_`.
  std::map<View, size_t> indices_;
  std::set<std::string> verified_;
  int64_t all_storage_bytes_ = 0;
  int64_t all_tensor_bytes_ = 0;
};

}  // namespace

LazyValue open_torch_file(const Path& file) {
  try {
    return TorchReader(file).open();
  } catch (const InputError& error) {
    // The errors of the file and the archive name it already.
    if (std::string_view(error.what()).find(file.native() + ": ") != std::string_view::npos) {
      throw;
    }
    throw InputError("{}: {}", file, error.what());
  }
}

}  // namespace rtrain
