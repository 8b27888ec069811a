#include "pretrained/chat_formats.h"

#include <optional>

namespace rtrain {
namespace {

// The system message that a template of ChatML spells out whole.
std::optional<std::string> default_system_message(std::string_view text) {
  // The line break may be written as an escape.
  for (const std::string_view header : {"<|im_start|>system\n", "<|im_start|>system\\n"}) {
    for (size_t place = text.find(header); place != std::string_view::npos; place = text.find(header, place + 1)) {
      const std::string_view rest = text.substr(place + header.size());
      const size_t end = rest.find_first_of("<{}\\");
      if (end != std::string_view::npos && end > 0 && rest.substr(end).starts_with("<|im_end|>") && rest[0] != '\'' &&
          rest[0] != '"') {
        return std::string(rest.substr(0, end));
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Value recognize_chat_format(const std::string& chat_template) {
  const auto has = [&](std::string_view part) { return chat_template.find(part) != std::string::npos; };
  // These add a preamble that depends on the day or on the conversation.
  if (has("date_string") || has("strftime_now")) {
    return {};
  }
  if (has("<|start_header_id|>") && has("<|eot_id|>")) {
    return Value::Dict{{"start", "<|begin_of_text|>"},
                       {"header", "<|start_header_id|>{role}<|end_header_id|>\n\n"},
                       {"end", "<|eot_id|>"}};
  }
  if (!has("<|im_start|>") || !has("<|im_end|>") || has("bos_token")) {
    return {};
  }
  Value::Dict format = {{"header", "<|im_start|>{role}\n"}, {"end", "<|im_end|>"}, {"separator", "\n"}};
  if (const std::optional<std::string> message = default_system_message(chat_template)) {
    format.emplace_back("default_system", *message);
  }
  if (has("enable_thinking")) {
    format.emplace_back("before_last_answer", "<think>\n\n</think>\n\n");
  }
  return format;
}

}  // namespace rtrain
