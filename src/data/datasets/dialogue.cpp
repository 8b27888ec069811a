#include "data/datasets/dialogue.h"

#include <utility>

#include "base/json.h"
#include "base/text.h"

namespace rtrain::datasets {
namespace {

constexpr std::string_view kRolePlaceholder = "{role}";

const std::string& text_under(const Value& object, const char* key) {
  const Value* text = object.is_dict() ? object.find(key) : nullptr;
  if (text == nullptr || !text->is_string()) {
    throw InputError("expected a text under '{}' in {}", key, excerpt(to_json(object)));
  }
  return text->as_string();
}

// Null for a line of plain text.
Value example_in(const std::string& line, bool must_be_json) {
  Value parsed;
  try {
    parsed = trim(line).starts_with('{') ? parse_json(line) : Value();
  } catch (const InputError&) {
    if (must_be_json) {
      throw;
    }
  }
  for (const char* key : {"messages", "prompt", "completion", "text"}) {
    if (parsed.is_dict() && parsed.find(key) != nullptr) {
      return parsed;
    }
  }
  if (must_be_json) {
    throw InputError(
        "expected a JSON object with `prompt` and `completion`, with `messages` or with `text`, found `{}`",
        excerpt(line));
  }
  return {};
}

}  // namespace

ChatFormat::ChatFormat(const Options& options)
    : start_(options.get("start", "")),
      header_(options.get<std::string>("header")),
      end_(options.get<std::string>("end")),
      separator_(options.get("separator", "")),
      before_last_answer_(options.get("before_last_answer", "")),
      default_system_(options.maybe<std::string>("default_system")) {
  if (header_.find(kRolePlaceholder) == std::string::npos) {
    throw options.error("header", "must hold {}, which stands for user, assistant or system", kRolePlaceholder);
  }
}

std::string ChatFormat::header_for(const std::string& role) const {
  return std::string(header_).replace(header_.find(kRolePlaceholder), kRolePlaceholder.size(), role);
}

Dialogue ChatFormat::apply(const Value::List& messages) const {
  Dialogue dialogue{{}, end_};
  std::string prompt = start_;
  if (default_system_ && !messages.empty() && text_under(messages.front(), "role") != "system") {
    prompt += header_for("system") + *default_system_ + end_ + separator_;
  }
  for (const Value& message : messages) {
    const std::string& role = text_under(message, "role");
    const std::string& content = text_under(message, "content");
    if (const Value* calls = message.find("tool_calls"); role == "tool" || (calls != nullptr && !calls->is_null())) {
      throw InputError("calls of tools are not supported; write them into a message's `content`");
    }
    prompt += header_for(role);
    if (role == "assistant") {
      dialogue.exchanges.push_back({std::exchange(prompt, separator_), content});
    } else {
      prompt += content + end_ + separator_;
    }
  }
  if (dialogue.exchanges.empty()) {
    throw InputError("the chat has no message with the role `assistant`, so there is no answer to learn or to score");
  }
  dialogue.exchanges.back().prompt += before_last_answer_;
  return dialogue;
}

Dialogue read_dialogue(const std::string& line, bool must_be_json, const std::optional<ChatFormat>& chat) {
  const Value example = example_in(line, must_be_json);
  if (example.is_null()) {
    return {{{"", line}}};
  }
  if (const Value* messages = example.find("messages")) {
    if (!chat) {
      throw InputError("this is a chat, but the dataset has no `chat` that says how to write its messages");
    }
    return chat->apply(messages->as_list());
  }
  if (example.find("prompt") == nullptr && example.find("completion") == nullptr) {
    return {{{"", text_under(example, "text")}}};
  }
  return {{{text_under(example, "prompt"), text_under(example, "completion")}}};
}

}  // namespace rtrain::datasets
