#include <array>
#include <functional>
#include <optional>
#include <unordered_set>
#include <vector>

#include "base/input_limits.h"
#include "base/text.h"
#include "formats/literal.h"
#include "formats/literal_scanner.h"

namespace rtrain {
namespace {

// A dict or list that has begun and not yet ended.
struct Container {
  char closer = 0;
  bool is_dict = false;
  // The number of plain brackets around it, such as the outer ones of `([1])`.
  int groups = 0;
  bool has_items = false;
  bool expects_key = false;

  bool has_keywords() const { return is_dict && closer == ')'; }
};

// Finds a repeated key in constant time, without copying the keys.
class KeySet {
 public:
  explicit KeySet(const Value::Dict& entries) : indices_(0, Hash{&entries}, Equal{&entries}) {}

  bool insert(size_t index) { return indices_.insert(index).second; }

 private:
  struct Hash {
    const Value::Dict* entries;
    size_t operator()(size_t index) const {
      const Value& key = (*entries)[index].first;
      return key.is_string() ? std::hash<std::string>()(key.as_string()) : std::hash<std::string>()(to_literal(key));
    }
  };
  struct Equal {
    const Value::Dict* entries;
    bool operator()(size_t a, size_t b) const { return (*entries)[a].first == (*entries)[b].first; }
  };

  std::unordered_set<size_t, Hash, Equal> indices_;
};

Value read_dict(LiteralReader& reader) {
  Value::Dict entries;
  KeySet keys(entries);
  reader.begin_dict();
  while (reader.next_entry()) {
    entries.emplace_back(reader.read_value(), Value());
    if (!keys.insert(entries.size() - 1)) {
      throw reader.error("the key {} stands twice", excerpt(to_literal(entries.back().first), 200));
    }
    entries.back().second = reader.read_value();
  }
  return entries;
}

Value read_list(LiteralReader& reader) {
  Value::List items;
  reader.begin_list();
  while (reader.next_item()) {
    items.push_back(reader.read_value());
  }
  return items;
}

Value read_whole(LiteralReader& reader) {
  Value value = reader.read_value();
  reader.finish();
  return value;
}

}  // namespace

struct LiteralReader::State {
  template <typename... Source>
  explicit State(LiteralSyntax syntax, Source&&... source) : scanner(std::forward<Source>(source)...), syntax(syntax) {}

  // Reads a whole scalar, or the opening bracket of a container.
  Kind scan() {
    upcoming = {};
    if (!open.empty() && open.back().has_keywords() && open.back().expects_key) {
      line = scanner.line();
      scanner.read_name(text);
      return Kind::string;
    }
    while ((scanner.next() == '(' && !scanner.at_tuple()) || take_numpy_wrapper()) {
      scanner.expect('(');
      deepen();
      ++upcoming.groups;
    }
    line = scanner.line();
    return scanner.at_string() ? scan_string() : scan_other();
  }

  // The reprs of NumPy 2, such as np.int64(3), mean what stands in their brackets.
  bool take_numpy_wrapper() {
    const int first = scanner.next();
    return (first == 'n' || first == 'a') && !scanner
                                                  .take_numpy_name({"str_", "int8", "int16", "int32", "int64", "uint8",
                                                                    "uint16", "uint32", "uint64", "array"})
                                                  .empty();
  }

  Kind scan_string() {
    scanner.read_string(text);
    return Kind::string;
  }

  Kind scan_other() {
    switch (scanner.next()) {
      case '{':
        return scan_opener('{', '}', Kind::dict);
      case '[':
        return scan_opener('[', ']', Kind::list);
      case '(':
        return scan_opener('(', ')', Kind::list);
      default:
        break;
    }
    if (syntax.epoch_data && scanner.take_name("EpochData")) {
      return scan_opener('(', ')', Kind::dict);
    }
    if (scanner.take_name("None")) {
      scalar = Value();
      return Kind::none;
    }
    if (const bool truth = scanner.take_name("True"); truth || scanner.take_name("False")) {
      scalar = truth;
      return Kind::boolean;
    }
    if (const std::string_view truth = scanner.take_numpy_name({"True_", "False_"}); !truth.empty()) {
      scalar = truth == "True_";
      return Kind::boolean;
    }
    scalar = scanner.read_number();
    return Kind::number;
  }

  Kind scan_opener(char opener, char closer, Kind kind) {
    scanner.expect(opener);
    deepen();
    upcoming.closer = closer;
    upcoming.is_dict = kind == Kind::dict;
    return kind;
  }

  void deepen() {
    if (++depth > limits::kNesting) {
      scanner.fail_nesting();
    }
  }

  Kind peek() {
    if (!peeked) {
      peeked = scan();
    }
    return *peeked;
  }

  void take(Kind kind) {
    if (peek() != kind) {
      throw InputError("{}:{}: expected {}, found {}", scanner.name(), line, name_of(kind), name_of(peek()));
    }
    peeked.reset();
    if (kind == Kind::dict || kind == Kind::list) {
      open.push_back(upcoming);
    } else {
      end_value(upcoming.groups);
    }
  }

  void end_value(int groups) {
    for (int i = 0; i < groups; ++i, --depth) {
      scanner.skip_dtype();
      scanner.expect(')');
    }
    if (!open.empty() && open.back().expects_key) {
      scanner.expect(open.back().has_keywords() ? '=' : ':');
      open.back().expects_key = false;
    }
  }

  bool next_in_container() {
    Container& container = open.back();
    const bool may_go_on = !container.has_items || scanner.take(',');
    if (scanner.take(container.closer)) {
      const int groups = container.groups;
      open.pop_back();
      --depth;
      end_value(groups);
      return false;
    }
    if (!may_go_on) {
      scanner.fail_expecting(fmt::format("',' or '{}'", container.closer));
    }
    container.has_items = true;
    container.expects_key = container.is_dict;
    return true;
  }

  LiteralScanner scanner;
  LiteralSyntax syntax;
  std::vector<Container> open;
  int depth = 0;

  // The value that was scanned last.
  std::optional<Kind> peeked;
  int64_t line = 1;
  Container upcoming;
  std::string text;
  Value scalar;
};

LiteralReader::LiteralReader(const Path& file, LiteralSyntax syntax) : state_(std::make_unique<State>(syntax, file)) {}
LiteralReader::LiteralReader(std::string_view text, std::string name, LiteralSyntax syntax)
    : state_(std::make_unique<State>(syntax, text, std::move(name))) {}
LiteralReader::~LiteralReader() = default;

LiteralReader::Kind LiteralReader::peek() { return state_->peek(); }
void LiteralReader::begin_dict() { state_->take(Kind::dict); }
bool LiteralReader::next_entry() { return state_->next_in_container(); }
void LiteralReader::begin_list() { state_->take(Kind::list); }
bool LiteralReader::next_item() { return state_->next_in_container(); }

std::string_view LiteralReader::read_string() {
  state_->take(Kind::string);
  return state_->text;
}

double LiteralReader::read_number() {
  state_->take(Kind::number);
  return state_->scalar.as_number();
}

Value LiteralReader::read_value() {
  switch (peek()) {
    case Kind::dict:
      return read_dict(*this);
    case Kind::list:
      return read_list(*this);
    case Kind::string:
      return read_string();
    default:
      state_->take(peek());
      return state_->scalar;
  }
}

void LiteralReader::finish() {
  if (state_->scanner.next() != LiteralScanner::kEnd) {
    state_->scanner.fail_expecting("nothing more after the value");
  }
}

int64_t LiteralReader::line() const { return state_->line; }
std::string LiteralReader::where() const { return fmt::format("{}:{}", state_->scanner.name(), line()); }

std::string_view name_of(LiteralReader::Kind kind) {
  static constexpr std::array<std::string_view, 6> kNames{"None",     "a boolean", "a number",
                                                          "a string", "a list",    "a dict"};
  return kNames.at(size_t(kind));
}

Value read_literal_file(const Path& file, LiteralSyntax syntax) {
  LiteralReader reader(file, syntax);
  return read_whole(reader);
}

Value parse_literal(std::string_view text, std::string name, LiteralSyntax syntax) {
  LiteralReader reader(text, std::move(name), syntax);
  return read_whole(reader);
}

}  // namespace rtrain
