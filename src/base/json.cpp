#include "base/json.h"

#include <rapidjson/document.h>
#include <rapidjson/error/en.h>
#include <rapidjson/prettywriter.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <cmath>

#include "base/error.h"
#include "base/input_limits.h"
#include "base/text.h"

namespace rtrain {
namespace {

using rapidjson::StringBuffer;
using Utf8 = rapidjson::UTF8<>;

template <typename Writer>
class Printer {
 public:
  explicit Printer(Writer& writer) : writer_(writer) {}

  void print(const Value& value) {
    if (value.is_null()) {
      writer_.Null();
    } else if (value.is_bool()) {
      writer_.Bool(value.as_bool());
    } else if (value.is_int()) {
      writer_.Int64(value.as_int());
    } else if (value.is_number()) {
      print_real(value.as_number());
    } else if (value.is_string()) {
      print_string(value.as_string());
    } else if (value.is_array()) {
      const DType dtype = value.as_array().dtype();
      const bool is_16_bit = dtype == DType::float16 || dtype == DType::bfloat16;
      const Array array = value.as_array().cast(is_integer(dtype) ? DType::int64 : is_16_bit ? DType::float32 : dtype);
      int64_t next = 0;
      print_axis(array, 0, next);
    } else if (value.is_list()) {
      writer_.StartArray();
      for (const Value& item : value.as_list()) {
        print(item);
      }
      writer_.EndArray();
    } else {
      writer_.StartObject();
      for (const auto& [key, item] : value.as_dict()) {
        print_string(key.is_string() ? key.as_string() : to_json(key));
        print(item);
      }
      writer_.EndObject();
    }
  }

 private:
  // The shortest digits that give the same number back in its own precision.
  template <typename Real>
  void print_real(Real number) {
    std::string text = std::isnan(number)   ? "NaN"
                       : std::isinf(number) ? (number > 0 ? "Infinity" : "-Infinity")
                                            : fmt::format("{}", number);
    if (std::isfinite(number) && text.find_first_of(".e") == std::string::npos) {
      text += ".0";
    }
    writer_.RawValue(text.data(), text.size(), rapidjson::kNumberType);
  }

  // Python's splitlines() also breaks at U+0085, U+2028 and U+2029, so a string with one is written in ASCII.
  void print_string(const std::string& bytes) {
    const std::string text = replace_invalid_utf8(bytes);
    const auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
    if (has("\xc2\x85") || has("\xe2\x80\xa8") || has("\xe2\x80\xa9")) {
      StringBuffer ascii;
      rapidjson::Writer<StringBuffer, Utf8, rapidjson::ASCII<>>(ascii).String(text.data(), text.size());
      writer_.RawValue(ascii.GetString(), ascii.GetSize(), rapidjson::kStringType);
    } else {
      writer_.String(text.data(), text.size());
    }
  }

  void print_axis(const Array& array, size_t axis, int64_t& next) {
    if (axis < array.shape().size()) {
      writer_.StartArray();
      for (int64_t i = 0; i < array.shape()[axis]; ++i) {
        print_axis(array, axis + 1, next);
      }
      writer_.EndArray();
      return;
    }
    const int64_t i = next++;
    switch (array.dtype()) {
      case DType::boolean:
        writer_.Bool(static_cast<const uint8_t*>(array.data())[i] != 0);
        break;
      case DType::int64:
        writer_.Int64(static_cast<const int64_t*>(array.data())[i]);
        break;
      case DType::float32:
        print_real(static_cast<const float*>(array.data())[i]);
        break;
      case DType::float64:
        print_real(static_cast<const double*>(array.data())[i]);
        break;
      default:
        print_string(array.values<std::string>()[i]);
    }
  }

  Writer& writer_;
};

Value convert(const rapidjson::Value& json, int depth) {
  if (depth > limits::kNesting) {
    throw InputError("JSON nested more than {} deep", limits::kNesting);
  }
  if (json.IsArray()) {
    Value::List items;
    for (const rapidjson::Value& item : json.GetArray()) {
      items.push_back(convert(item, depth + 1));
    }
    return items;
  }
  if (json.IsObject()) {
    Value::Dict entries;
    for (const auto& member : json.GetObject()) {
      entries.emplace_back(convert(member.name, depth + 1), convert(member.value, depth + 1));
    }
    return entries;
  }
  return json.IsString()   ? Value(std::string(json.GetString(), json.GetStringLength()))
         : json.IsInt64()  ? Value(json.GetInt64())
         : json.IsNumber() ? Value(json.GetDouble())
         : json.IsBool()   ? Value(json.GetBool())
                           : Value();
}

}  // namespace

std::string to_json(const Value& value) {
  StringBuffer buffer;
  rapidjson::Writer writer(buffer);
  Printer(writer).print(value);
  return {buffer.GetString(), buffer.GetSize()};
}

std::string to_indented_json(const Value& value) {
  StringBuffer buffer;
  rapidjson::PrettyWriter writer(buffer);
  writer.SetIndent(' ', 2).SetFormatOptions(rapidjson::kFormatSingleLineArray);
  Printer(writer).print(value);
  return {buffer.GetString(), buffer.GetSize()};
}

Value parse_json(std::string_view text) {
  constexpr unsigned kFlags = rapidjson::kParseNanAndInfFlag | rapidjson::kParseFullPrecisionFlag |
                              rapidjson::kParseIterativeFlag | rapidjson::kParseValidateEncodingFlag;
  rapidjson::Document document;
  if (document.Parse<kFlags>(text.data(), text.size()).HasParseError()) {
    throw InputError("not JSON at byte {}: {}", document.GetErrorOffset() + 1,
                     rapidjson::GetParseError_En(document.GetParseError()));
  }
  return convert(document, 0);
}

}  // namespace rtrain
