#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/value.h"
#include "config/options.h"

// A line of a PromptDataset as the texts that a model is given, and those that it has to write.
namespace rtrain::datasets {

struct Exchange {
  std::string prompt;
  std::string answer;
};

struct Dialogue {
  // At least one.
  std::vector<Exchange> exchanges;
  // Set for a chat: the text that ends each answer. A chat gets no start or end label, as its format spells them out.
  std::optional<std::string> answer_end{};
};

// The option `chat`: how a list of messages is written as one text.
class ChatFormat {
 public:
  explicit ChatFormat(const Options& options);

  Dialogue apply(const Value::List& messages) const;

 private:
  std::string header_for(const std::string& role) const;

  std::string start_, header_, end_, separator_, before_last_answer_;
  std::optional<std::string> default_system_;
};

// A line is plain text unless it is a JSON object with one of the known keys. With `must_be_json` that is an
// InputError.
Dialogue read_dialogue(const std::string& line, bool must_be_json, const std::optional<ChatFormat>& chat);

}  // namespace rtrain::datasets
