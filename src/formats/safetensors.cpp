#include "formats/safetensors.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/input_limits.h"
#include "base/json.h"
#include "base/text.h"
#include "formats/expansion.h"
#include "formats/output_file.h"
#include "formats/random_access_file.h"

namespace rtrain {
namespace {

struct TypeName {
  std::string_view name;
  DType dtype;
};

constexpr std::array<TypeName, 12> kTypeNames{{{"BOOL", DType::boolean},
                                               {"U8", DType::uint8},
                                               {"I8", DType::int8},
                                               {"U16", DType::uint16},
                                               {"I16", DType::int16},
                                               {"U32", DType::uint32},
                                               {"I32", DType::int32},
                                               {"I64", DType::int64},
                                               {"F16", DType::float16},
                                               {"BF16", DType::bfloat16},
                                               {"F32", DType::float32},
                                               {"F64", DType::float64}}};

// The file starts with the length of its JSON header.
constexpr int64_t kLengthBytes = sizeof(uint64_t);

struct Entry {
  std::string name;
  DType dtype;
  Shape shape;
  int64_t begin;
  int64_t end;
};

Entry parse_entry(const std::string& name, const Value& description) {
  const std::string& type_name = description.at("dtype").as_string();
  const auto* type = std::ranges::find(kTypeNames, type_name, &TypeName::name);
  if (type == kTypeNames.end()) {
    throw InputError("'{}' has the type {}, which is not supported", excerpt(name), excerpt(type_name));
  }
  const Shape shape = description.at("shape").as_ints();
  if (shape.size() > limits::kAxes) {
    throw InputError("'{}' has {} axes; the limit is {}", excerpt(name), shape.size(), limits::kAxes);
  }
  const Value::List& offsets = description.at("data_offsets").as_list();
  if (offsets.size() != 2 || offsets[0].as_int() < 0 || offsets[1].as_int() < offsets[0].as_int() ||
      offsets[1].as_int() - offsets[0].as_int() != element_count(shape) * size_of(type->dtype)) {
    throw InputError("the offsets of '{}' do not fit its shape", excerpt(name));
  }
  return {name, type->dtype, shape, offsets[0].as_int(), offsets[1].as_int()};
}

std::vector<Entry> parse_header(std::string_view header, int64_t data_bytes) {
  const Value descriptions = parse_json(header);
  std::vector<Entry> entries;
  int64_t unclaimed_bytes = data_bytes;
  for (const auto& [name, description] : descriptions.as_dict()) {
    if (name.as_string() == "__metadata__") {
      continue;
    }
    const Entry& entry = entries.emplace_back(parse_entry(name.as_string(), description));
    unclaimed_bytes -= entry.end - entry.begin;
    if (entry.end > data_bytes || unclaimed_bytes < 0) {
      throw InputError("it claims more bytes than the file has, which may be cut off");
    }
  }
  return entries;
}

}  // namespace

Value read_safetensors(const Path& file) {
  const RandomAccessFile source(file);
  uint64_t header_bytes = 0;
  source.read(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
  if (header_bytes > uint64_t(std::min(limits::kLineBytes, source.size() - kLengthBytes))) {
    throw InputError("{}: not a safetensors file, or cut off: its header claims {} bytes", file, header_bytes);
  }
  std::string header(header_bytes, '\0');
  source.read(kLengthBytes, std::as_writable_bytes(std::span(header)));
  const int64_t data_start = kLengthBytes + std::ssize(header);

  std::vector<Entry> entries;
  try {
    entries = parse_header(header, source.size() - data_start);
  } catch (const InputError& error) {
    throw InputError("{}: bad safetensors header: {}", file, error.what());
  }
  Value::Dict tensors;
  for (const Entry& entry : entries) {
    // Booleans pass through a cast, as a byte above 1 is no valid bool.
    const Array stored(entry.dtype == DType::boolean ? DType::uint8 : entry.dtype, entry.shape);
    source.read(data_start + entry.begin, stored.bytes());
    tensors.emplace_back(entry.name, stored.cast(entry.dtype));
  }
  return tensors;
}

void write_safetensors(const Path& file, const Value& tensors) {
  // Widest first, so that every tensor is aligned for readers that map the file.
  Value::Dict ordered = tensors.as_dict();
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& entry) { return size_of(entry.second.as_array().dtype()); });

  Value::Dict descriptions{{"__metadata__", Value::Dict{{"format", "pt"}}}};
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    const Array& array = tensor.as_array();
    const auto* type = std::ranges::find(kTypeNames, array.dtype(), &TypeName::dtype);
    if (type == kTypeNames.end()) {
      throw Error("cannot write {}: {} is an array of strings", file, to_json(name));
    }
    const int64_t end = offset + std::ssize(array.bytes());
    descriptions.emplace_back(name, Value::Dict{{"dtype", type->name},
                                                {"shape", Value::list_of(array.shape())},
                                                {"data_offsets", Value::List{offset, end}}});
    offset = end;
  }
  std::string header = to_json(descriptions);
  header.resize((header.size() + 7) / 8 * 8, ' ');
  const uint64_t header_bytes = header.size();

  OutputFile output(file);
  output.write({reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes});
  output.write(header);
  for (const auto& [name, tensor] : ordered) {
    output.write({static_cast<const char*>(tensor.as_array().data()), tensor.as_array().bytes().size()});
  }
  output.commit();
}

}  // namespace rtrain
