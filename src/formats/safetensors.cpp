#include "formats/safetensors.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/input_limits.h"
#include "base/json.h"
#include "base/located.h"
#include "base/text.h"
#include "formats/expansion.h"
#include "formats/output_file.h"
#include "formats/random_access_file.h"

namespace rtrain {
namespace {

struct SafetensorsType {
  std::string_view name;
  DType dtype;
};

constexpr std::array<SafetensorsType, 12> kSafetensorsTypes{{{"BOOL", DType::boolean},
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

struct HeaderEntry {
  std::string name;
  SafetensorsType type;
  Shape shape;
  int64_t begin;
  int64_t end;
};

Array read_entry(const RandomAccessFile& source, int64_t data_start, const HeaderEntry& entry) {
  const SafetensorsType& type = entry.type;
  // Booleans are read as bytes and converted, as a byte above 1 is no valid bool.
  const Array stored(type.dtype == DType::boolean ? DType::uint8 : type.dtype, entry.shape);
  source.read(data_start + entry.begin, stored.bytes());
  source.require_unmodified();
  return stored.cast(type.dtype);
}

HeaderEntry parse_entry(const std::string& name, const Value& description) {
  const std::string& type_name = description.at("dtype").as_string();
  const auto* type = std::ranges::find(kSafetensorsTypes, type_name, &SafetensorsType::name);
  if (type == kSafetensorsTypes.end()) {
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
  return {name, *type, shape, offsets[0].as_int(), offsets[1].as_int()};
}

std::vector<HeaderEntry> parse_header(std::string_view header, int64_t data_bytes) {
  const Value descriptions = parse_json(header);
  std::vector<HeaderEntry> entries;
  int64_t unclaimed_bytes = data_bytes;
  for (const auto& [name, description] : descriptions.as_dict()) {
    if (name.as_string() == "__metadata__") {
      continue;
    }
    const HeaderEntry& entry = entries.emplace_back(parse_entry(name.as_string(), description));
    unclaimed_bytes -= entry.end - entry.begin;
    if (entry.end > data_bytes || unclaimed_bytes < 0) {
      throw InputError("it claims more bytes than the file has, which may be cut off");
    }
  }
  return entries;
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

  const std::vector<HeaderEntry> entries = located([&] { return fmt::format("{}: bad safetensors header", file); },
                                                   [&] { return parse_header(header, source->size() - data_start); });
  LazyTensors tensors;
  for (const HeaderEntry& entry : entries) {
    const auto read = [source, data_start, entry] { return read_entry(*source, data_start, entry); };
    tensors.push_back({entry.name, std::make_shared<LazyTensor>(LazyTensor{entry.type.dtype, entry.shape, read})});
  }
  return LazyValue(tensors);
}

void write_safetensors(const Path& file, LazyTensors tensors) {
  // Widest first, so that every tensor is aligned for readers that map the file.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const NamedLazyTensor& named) { return size_of(named.tensor->dtype); });

  Value::Dict descriptions{{"__metadata__", Value::Dict{{"format", "pt"}}}};
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const auto* type = std::ranges::find(kSafetensorsTypes, tensor->dtype, &SafetensorsType::dtype);
    if (type == kSafetensorsTypes.end()) {
      throw Error("cannot write {}: '{}' is an array of strings", file, name);
    }
    const int64_t end = offset + element_count(tensor->shape) * size_of(type->dtype);
    descriptions.emplace_back(name, Value::Dict{{"dtype", type->name},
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
