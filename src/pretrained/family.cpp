#include "pretrained/family.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <inja/inja.hpp>
#include <ranges>

#include "base/json.h"
#include "base/text.h"
#include "config/scope.h"
#include "data/vocab/tokenizer/tokenizer.h"
#include "pretrained/chat_formats.h"
#include "pretrained/template_files.h"

namespace rtrain {
namespace {

using Json = inja::json;

// From the names in `transformers` to those here.
const std::map<std::string, std::string>& activation_names() {
  static const std::map<std::string, std::string> names = {{"gelu", "gelu"},
                                                           {"gelu_python", "gelu"},
                                                           {"gelu_new", "gelu_tanh"},
                                                           {"gelu_fast", "gelu_tanh"},
                                                           {"gelu_pytorch_tanh", "gelu_tanh"},
                                                           {"relu", "relu"},
                                                           {"relu2", "relu_square"},
                                                           {"silu", "swish"},
                                                           {"swish", "swish"},
                                                           {"sigmoid", "sigmoid"},
                                                           {"tanh", "tanh"},
                                                           {"linear", "identity"}};
  return names;
}

bool is_finite_number(const Value& value) { return value.is_number() && std::isfinite(value.as_number()); }

bool is_one_word(const Value& value) {
  return value.is_string() && !value.as_string().empty() &&
         std::ranges::all_of(value.as_string(), [](unsigned char letter) {
           return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
         });
}

// Also nested.
bool holds_only_numbers(const Value& value) {
  return value.is_list() ? std::ranges::all_of(value.as_list(), holds_only_numbers) : is_finite_number(value);
}

std::string for_config(const Value& value) { return config::escape_references(to_json(value)); }

// Whisper's tokens such as <|en|>, as pairs of a language's code and an id.
Json language_tokens(const tokenizer::Tokenizer& tokenizer) {
  Json languages = Json::array();
  for (int64_t id = 0; id < tokenizer.size(); ++id) {
    const std::string& token = tokenizer.token(id);
    if ((token.size() == 6 || token.size() == 7) && token.starts_with("<|") && token.ends_with("|>")) {
      if (const std::string code = token.substr(2, token.size() - 4); is_one_word(code)) {
        languages.push_back(Json::array({code, id}));
      }
    }
  }
  return languages;
}

// Gives the templates their functions. Only numbers, booleans, single words and quoted texts pass from a model's files
// into the config, so nothing in those can add a key to it.
class TemplateFunctions {
 public:
  TemplateFunctions(ModelFacts& facts, inja::Environment& environment) : facts_(facts), environment_(environment) {
    add_getter("integer", "a whole number", [](const Value& value) { return value.is_int(); });
    add_getter("number", "a number", is_finite_number);
    add_getter("flag", "true or false", [](const Value& value) { return value.is_bool(); });
    add_getter("word", "a word", is_one_word);
    add_getter("numbers", "a number or a list of numbers", holds_only_numbers);
    add("labels", 1, [this](const std::string& key, inja::Arguments&) {
      const Value& value = facts_.value(key);
      const Value::List all = value.is_list() ? value.as_list() : Value::List(value.is_null() ? 0 : 1, value);
      return std::ranges::all_of(all, &Value::is_int) ? Json(Value(all).as_ints()) : throw unsupported(key);
    });
    add("quoted", 2, [this](const std::string& key, inja::Arguments& arguments) {
      return for_config(token_text(key).value_or(arguments[1]->get<std::string>()));
    });
    add("entries", 1, [this](const std::string& key, inja::Arguments&) {
      return facts_.value(key).is_dict() ? facts_.value(key).as_dict().size() : throw unsupported(key);
    });
    environment.add_callback("as_text", 1, [](inja::Arguments& arguments) { return arguments[0]->dump(); });
    add("has", 1, [this](const std::string& key, inja::Arguments&) { return !facts_.value(key).is_null(); });
    add("equals", 2,
        [this](const std::string& key, inja::Arguments& arguments) { return json_of(key) == *arguments[1]; });
    add("refuse", 1, [this](const std::string& key, inja::Arguments&) -> Json { throw unsupported(key); });
    add("expect", 2, [this](const std::string& key, inja::Arguments& arguments) -> Json {
      return facts_.value(key).is_null() || json_of(key) == *arguments[1] ? "" : throw unsupported(key);
    });
    add("activation", 2, [this](const std::string& key, inja::Arguments& arguments) {
      const auto found = activation_names().find(arguments[1]->get<std::string>());
      return found != activation_names().end() ? found->second : throw unsupported(key);
    });
    add_file_functions();
  }

 private:
  template <typename Function>
  void add(const std::string& name, int count, Function function) {
    environment_.add_callback(name, count, [function](inja::Arguments& arguments) -> Json {
      return function(arguments.empty() ? "" : arguments[0]->get<std::string>(), arguments);
    });
  }

  // NAME(key) and NAME(key, default)
  void add_getter(const std::string& name, const char* kind, bool (*is_of_kind)(const Value&)) {
    for (const int count : {1, 2}) {
      add(name, count, [=, this](const std::string& key, inja::Arguments& arguments) {
        const Value& value = facts_.value(key);
        if (value.is_null() && count == 2) {
          return *arguments[1];
        }
        return is_of_kind(value) ? json_of(key)
                                 : throw facts_.error(key, fmt::format("expected {}, found {}", kind, shown(key)));
      });
    }
  }

  void add_file_functions() {
    add("has_file", 1, [this](const std::string& name, inja::Arguments&) { return facts_.has_file(name); });
    add("weights", 0, [this](const std::string&, inja::Arguments&) { return facts_.weight_files().front(); });
    add("has_tensor", 1, [this](const std::string& name, inja::Arguments&) { return facts_.tensor(name) != nullptr; });
    add("tensors_differ", 2, [this](const std::string& name, inja::Arguments& arguments) {
      const LazyTensor* first = facts_.tensor(name);
      const LazyTensor* second = facts_.tensor(arguments[1]->get<std::string>());
      return first != nullptr && second != nullptr && first != second && !(first->read() == second->read());
    });
    add("token_id", 1, [this](const std::string& token, inja::Arguments&) {
      const std::optional<int32_t> id = facts_.tokenizer().find(token);
      return id ? Json(*id) : Json();
    });
    add("token_id_at", 1, [this](const std::string& key, inja::Arguments&) {
      const std::optional<int32_t> id = token_text(key) ? facts_.tokenizer().find(*token_text(key)) : std::nullopt;
      return id ? *id : throw facts_.error(key, "expected a token of tokenizer.json");
    });
    add("language_tokens", 0,
        [this](const std::string&, inja::Arguments&) { return language_tokens(facts_.tokenizer()); });
    add("chat_format", 0, [this](const std::string&, inja::Arguments&) {
      return for_config(recognize_chat_format(facts_.chat_template()));
    });
    add("start_tokens", 0,
        [this](const std::string&, inja::Arguments&) { return facts_.tokenizer().affixes().before; });
    add("end_tokens", 0, [this](const std::string&, inja::Arguments&) { return facts_.tokenizer().affixes().after; });
  }

  // A special token is written as its text, or as an object that has the text.
  std::optional<std::string> token_text(const std::string& key) const {
    const Value& text = facts_.value(facts_.value(key).is_dict() ? key + ".content" : key);
    return text.is_string() ? std::optional(text.as_string()) : std::nullopt;
  }

  // JSON has no inf or nan, which give a value that equals nothing.
  Json json_of(const std::string& key) const { return Json::parse(to_json(facts_.value(key)), nullptr, false); }
  std::string shown(const std::string& key) const { return excerpt(to_json(facts_.value(key))); }
  InputError unsupported(const std::string& key) const { return facts_.error(key, shown(key) + " is not supported"); }

  ModelFacts& facts_;
  inja::Environment& environment_;
};

}  // namespace

std::string render_model_config(ModelFacts& facts) {
  // The others are parts that several templates include.
  const auto is_family = [](const std::string& name) { return !name.starts_with('_'); };
  const Value& type = facts.value("model_type");
  if (!type.is_string() || !is_family(type.as_string()) || !template_files().contains(type.as_string())) {
    throw facts.error("model_type",
                      fmt::format("{} is not supported; these are: {}", excerpt(to_json(type)),
                                  fmt::join(std::views::keys(template_files()) | std::views::filter(is_family), ", ")));
  }
  inja::Environment environment;
  environment.set_trim_blocks(true);
  environment.set_lstrip_blocks(true);
  environment.set_search_included_templates_in_files(false);
  environment.set_include_callback(
      [&](const auto&, const std::string& name) { return environment.parse(template_files().at(name)); });
  const TemplateFunctions functions(facts, environment);
  return environment.render(template_files().at(type.as_string()), Json::object());
}

}  // namespace rtrain
