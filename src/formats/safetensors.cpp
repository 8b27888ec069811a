#include "formats/safetensors.h"

#include <algorithm>

#include "base/error.h"
#include "base/input_limits.h"
#include "base/json.h"
#include "base/located.h"
#include "base/take.h"
#include "base/text.h"
#include "formats/expansion.h"
#include "formats/output_file.h"
#include "formats/random_access_file.h"
#include "formats/tensor_types.h"

namespace rtrain {
namespace {

// The file starts with the length of its JSON header.
constexpr int64_t kLengthBytes = sizeof(uint64_t);
// Sets rtrain's entries of the header's metadata apart from those of other programs.
constexpr std::string_view kExtraPrefix = "rtrain.";

struct HeaderEntry {
  std::string name;
  std::string type_name;
  Shape shape;
  int64_t begin;
  int64_t end;
};

struct SafetensorsHeader {
  std::vector<HeaderEntry> entries;
  Value::Dict extras;
};

// One of an unknown type is given as its bytes.
LazyTensor tensor_of(const std::shared_ptr<const RandomAccessFile>& source, int64_t data_start,
                     const HeaderEntry& entry) {
  const auto fill = [source, start = data_start + entry.begin](std::span<std::byte> target) {
    source->read(start, target);
    source->require_unmodified();
  };
  if (const TensorType* type = TensorType::find(&TensorType::safetensors_name, entry.type_name)) {
    return stored_tensor(*type, entry.shape, fill);
  }
  LazyTensor bytes = stored_tensor(*TensorType::of(DType::uint8), {entry.end - entry.begin}, fill);
  bytes.foreign_type = fmt::format("bytes of {}", excerpt(entry.type_name));
  return bytes;
}

HeaderEntry parse_entry(const std::string& name, const Value& description) {
  const std::string& type_name = description.at("dtype").as_string();
  const TensorType* type = TensorType::find(&TensorType::safetensors_name, type_name);
  const Shape shape = description.at("shape").as_ints();
  if (shape.size() > limits::kAxes) {
    throw InputError("'{}' has {} axes; the limit is {}", excerpt(name), shape.size(), limits::kAxes);
  }
  const Value::List& offsets = description.at("data_offsets").as_list();
  if (offsets.size() != 2 || offsets[0].as_int() < 0 || offsets[1].as_int() < offsets[0].as_int() ||
      (type != nullptr && offsets[1].as_int() - offsets[0].as_int() != element_count(shape) * type->width)) {
    throw InputError("the offsets of '{}' do not fit its shape", excerpt(name));
  }
  return {name, type_name, shape, offsets[0].as_int(), offsets[1].as_int()};
}

Value::Dict extras_in(const Value& metadata) {
  Value::Dict extras;
  for (const auto& [name, text] : metadata.is_dict() ? metadata.as_dict() : Value::Dict{}) {
    if (std::string_view key = name.as_string(); take_prefix(key, kExtraPrefix)) {
      extras.emplace_back(key, parse_json(text.as_string()));
    }
  }
  return extras;
}

SafetensorsHeader parse_header(std::string_view header, int64_t data_bytes) {
  const Value descriptions = parse_json(header);
  SafetensorsHeader result;
  int64_t unclaimed_bytes = data_bytes;
  for (const auto& [name, description] : descriptions.as_dict()) {
    if (name.as_string() == "__metadata__") {
      result.extras = extras_in(description);
      continue;
    }
    const HeaderEntry& entry = result.entries.emplace_back(parse_entry(name.as_string(), description));
    unclaimed_bytes -= entry.end - entry.begin;
    if (entry.end > data_bytes || unclaimed_bytes < 0) {
      throw InputError("it claims more bytes than the file has, which may be cut off");
    }
  }
  return result;
}

}  // namespace

LazyValue open_safetensors(const Path& file) {
  const auto source = std::make_shared<const RandomAccessFile>(file);
  uint64_t header_bytes = 0;
  source->read(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
  if (header_bytes > uint64_t(std::min(limits::kLineBytes, source->size() - kLengthBytes))) {
    throw InputError("{}: not a safetensors file, or cut off: its header claims {} bytes", file, header_bytes);
  }
  std::string header(header_bytes, '\0');
  source->read(kLengthBytes, std::as_writable_bytes(std::span(header)));
  const int64_t data_start = kLengthBytes + std::ssize(header);

  SafetensorsHeader parsed = located([&] { return fmt::format("{}: bad safetensors header", file); },
                                     [&] { return parse_header(header, source->size() - data_start); });
  Value::Dict outline = std::move(parsed.extras);
  std::vector<std::shared_ptr<const LazyTensor>> tensors;
  for (const HeaderEntry& entry : parsed.entries) {
    outline.emplace_back(entry.name, LazyValue::placeholder(tensors.size()));
    tensors.push_back(std::make_shared<LazyTensor>(tensor_of(source, data_start, entry)));
  }
  return {std::move(outline), std::move(tensors)};
}

void write_safetensors(const Path& file, LazyTensors tensors, const Value::Dict& extras) {
  // Widest first, so that every tensor is aligned for readers that map the file.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const NamedLazyTensor& named) { return size_of(named.tensor->dtype); });

  Value::Dict metadata{{"format", "pt"}};
  for (const auto& [key, value] : extras) {
    metadata.emplace_back(fmt::format("{}{}", kExtraPrefix, key.as_string()), to_json(value));
  }
  Value::Dict descriptions{{"__metadata__", metadata}};
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const TensorType* type = TensorType::of(tensor->dtype);
    if (type == nullptr) {
      throw Error("cannot write {}: '{}' is an array of strings", file, name);
    }
    const int64_t end = offset + element_count(tensor->shape) * type->width;
    descriptions.emplace_back(name, Value::Dict{{"dtype", type->safetensors_name},
                                                {"shape", Value::list_of(tensor->shape)},
                                                {"data_offsets", Value::List{offset, end}}});
    offset = end;
  }
  std::string header = to_json(descriptions);
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const uint64_t header_bytes = header.size();

  OutputFile output(file);
  output.write({reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes});
  output.write(header);
  for (const NamedLazyTensor& named : tensors) {
    const Array array = named.tensor->read();
    output.write({static_cast<const char*>(array.data()), array.bytes().size()});
  }
  output.commit();
}

}  // namespace rtrain
