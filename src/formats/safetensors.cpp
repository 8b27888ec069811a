#include "formats/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>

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
  // Only for floats of 8 bits, which an Array cannot hold as they are.
  int float8_exponent_bits = 0;

  int64_t stored_bytes() const { return float8_exponent_bits > 0 ? 1 : size_of(dtype); }
};

// The writer takes the first entry for a DType.
constexpr std::array<SafetensorsType, 14> kSafetensorsTypes{{{"BOOL", DType::boolean},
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
                                                             {"F64", DType::float64},
                                                             {"F8_E4M3", DType::bfloat16, 4},
                                                             {"F8_E5M2", DType::bfloat16, 5}}};

// The file starts with the length of its JSON header.
constexpr int64_t kLengthBytes = sizeof(uint64_t);

struct HeaderEntry {
  std::string name;
  SafetensorsType type;
  Shape shape;
  int64_t begin;
  int64_t end;
};

// E5M2 has inf and nan as larger floats do. E4M3 has no inf, and only its largest code is nan.
float float8_value(int code, int exponent_bits) {
  const int fraction_bits = 7 - exponent_bits;
  const int exponent = (code & 0x7f) >> fraction_bits;
  const int fraction = code & ((1 << fraction_bits) - 1);
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
  float magnitude = std::ldexp(float(significand), std::max(exponent, 1) - bias - fraction_bits);
  if (exponent == 31 || (code & 0x7f) == 0x7f) {
    magnitude = fraction == 0 ? INFINITY : NAN;
  }
  return code >= 0x80 ? -magnitude : magnitude;
}

Array float8_to_bfloat16(const Array& codes, int exponent_bits) {
  std::array<uint16_t, 256> table{};
  for (int code = 0; code < 256; ++code) {
    table[code] = std::bit_cast<uint32_t>(float8_value(code, exponent_bits)) >> 16;
  }
  Array result(DType::bfloat16, codes.shape());
  std::ranges::transform(codes.values<uint8_t>(), static_cast<uint16_t*>(result.data()),
                         [&](uint8_t code) { return table[code]; });
  return result;
}

Array read_entry(const RandomAccessFile& source, int64_t data_start, const HeaderEntry& entry) {
  const SafetensorsType& type = entry.type;
  // Booleans too are read as bytes and converted, as a byte above 1 is no valid bool.
  const bool as_bytes = type.dtype == DType::boolean || type.float8_exponent_bits > 0;
  const Array stored(as_bytes ? DType::uint8 : type.dtype, entry.shape);
  source.read(data_start + entry.begin, stored.bytes());
  source.require_unmodified();
  return type.float8_exponent_bits > 0 ? float8_to_bfloat16(stored, type.float8_exponent_bits)
                                       : stored.cast(type.dtype);
}

// A quantized matrix would load without complaint, and be wrong by the factors that are stored beside it.
void refuse_scaled_float8(const std::vector<HeaderEntry>& entries) {
  std::set<std::string> scaled;
  for (const HeaderEntry& entry : entries) {
    if (const size_t suffix = entry.name.rfind("_scale"); suffix != std::string::npos) {
      scaled.insert(entry.name.substr(0, suffix));
    }
  }
  for (const HeaderEntry& entry : entries) {
    if (entry.type.float8_exponent_bits > 0 && scaled.contains(entry.name)) {
      throw InputError("'{}' is quantized with a scale, which is not supported; use the unquantized model",
                       excerpt(entry.name));
    }
  }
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
      offsets[1].as_int() - offsets[0].as_int() != element_count(shape) * type->stored_bytes()) {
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
  located([&] { return file; }, [&] { refuse_scaled_float8(entries); });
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
    const int64_t end = offset + element_count(tensor->shape) * type->stored_bytes();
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
