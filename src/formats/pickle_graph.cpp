#include "formats/pickle_graph.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/input_limits.h"
#include "base/text.h"
#include "formats/expansion.h"
#include "formats/pickle_text.h"

namespace rtrain {
namespace {

using Kind = PickleObject::Kind;
using Items = std::vector<const PickleObject*>;

constexpr std::string_view kOrderedDict = "collections.OrderedDict";

static_assert(std::endian::native == std::endian::little, "the binary formats are read in the machine's byte order");

[[noreturn]] void fail_damaged(std::string_view what) { throw InputError("the pickle is damaged: {}", what); }

// Two's complement of any width. What does not fit 64 bits becomes a float.
PickleObject long_integer(std::string_view bytes) {
  if (bytes.size() > sizeof(int64_t)) {
    double real = static_cast<signed char>(bytes.back());
    for (size_t i = bytes.size() - 1; i-- > 0;) {
      real = real * 256 + static_cast<unsigned char>(bytes[i]);
    }
    return {.kind = Kind::real, .real = real};
  }
  int64_t integer = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
  std::memcpy(&integer, bytes.data(), bytes.size());
  return {.kind = Kind::integer, .integer = integer};
}

// Walks the tree that the graph stands for, before any of it is built.
void check_expansion(const PickleObject& object, int depth, int64_t stored_bytes, int64_t& expanded_bytes) {
  if (depth > limits::kNesting) {
    throw InputError("the pickle holds itself, or is nested deeper than the limit of {}", limits::kNesting);
  }
  expanded_bytes += int64_t{sizeof(Value)} + std::ssize(object.text);
  if (limits::expands_too_much(stored_bytes, expanded_bytes)) {
    throw InputError("the pickle unpacks to {}", limits::too_much_expansion());
  }
  for (const PickleObject* item : object.items) {
    check_expansion(*item, depth + 1, stored_bytes, expanded_bytes);
  }
}

Value convert(const PickleObject& object, const PickleGraph::Interpret& interpret) {
  switch (object.kind) {
    case Kind::none:
      return {};
    case Kind::boolean:
      return object.integer != 0;
    case Kind::integer:
      return object.integer;
    case Kind::real:
      return object.real;
    case Kind::string:
      if (find_invalid_utf8(object.text) != std::string_view::npos) {
        throw InputError("the string '{}' is not UTF-8", excerpt(object.text));
      }
      return object.text;
    case Kind::list: {
      Value::List items;
      items.reserve(object.items.size());
      for (const PickleObject* item : object.items) {
        items.push_back(convert(*item, interpret));
      }
      return items;
    }
    case Kind::dict: {
      Value::Dict entries;
      entries.reserve(object.items.size() / 2);
      for (size_t i = 0; i < object.items.size(); i += 2) {
        entries.emplace_back(convert(object.at(i), interpret), convert(object.at(i + 1), interpret));
      }
      return entries;
    }
    default:
      return interpret(object);
  }
}

}  // namespace

const PickleObject& PickleObject::at(size_t index) const {
  if (index >= items.size()) {
    fail_damaged("an object lacks one of its parts");
  }
  return *items[index];
}

int64_t PickleObject::as_integer() const {
  if (kind != Kind::integer) {
    fail_damaged("a size is not a whole number");
  }
  return integer;
}

// A pickle is a program for a stack machine. This runs it, but only records the calls that it asks for.
class PickleGraph::Machine {
 public:
  Machine(PickleGraph& graph, std::string_view bytes, const Allows& allows)
      : graph_(graph), rest_(bytes), allows_(allows) {}

  const PickleObject* run() {
    if (!starts_like_one(rest_)) {
      throw InputError("{}", rest_.empty() ? "the file is empty" : "not a pickle");
    }
    for (PickleOp op = take_op(); op != PickleOp::stop; op = take_op()) {
      if (!run_scalar(op) && !run_text(op) && !run_container(op) && !run_object(op) && !run_bookkeeping(op)) {
        fail_damaged(fmt::format("unknown instruction 0x{:02x}", uint8_t(op)));
      }
    }
    graph_.stored_bytes_ -= std::ssize(rest_);
    return &pop_one();
  }

 private:
  bool run_scalar(PickleOp op) {
    using enum PickleOp;
    switch (op) {
      case none:
        return push({});
      case newtrue:
      case newfalse:
        return push({.kind = Kind::boolean, .integer = op == newtrue ? 1 : 0});
      case binint1:
      case binint2:
        return push({.kind = Kind::integer, .integer = int64_t(take_unsigned(op == binint1 ? 1 : 2))});
      case binint:
        return push(long_integer(take(4)));
      case long1:
      case long4:
        return push(long_integer(take_counted(op == long1 ? 1 : 4)));
      case binfloat:
        return push({.kind = Kind::real, .real = std::bit_cast<double>(__builtin_bswap64(take_unsigned(8)))});
      case short_binunicode:
      case short_binstring:
        return push_string(take_counted(1));
      case binunicode:
      case binstring:
        return push_string(take_counted(4));
      case binunicode8:
        return push_string(take_counted(8));
      case short_binbytes:
      case binbytes:
        return push({.kind = Kind::bytes, .text = take_counted(op == binbytes ? 4 : 1)});
      case binbytes8:
      case bytearray8:
        return push({.kind = Kind::bytes, .text = take_counted(8)});
      default:
        return false;
    }
  }

  // Protocol 0 writes numbers and strings as lines.
  bool run_text(PickleOp op) {
    using enum PickleOp;
    switch (op) {
      case text_int:
      case text_long:
      case text_float:
        return push(pickled_number(take_line(), op == text_float));
      case text_string:
        return push_string(graph_.texts_.emplace_back(pickled_quoted_string(take_line())));
      case text_unicode:
        return push_string(graph_.texts_.emplace_back(pickled_unicode(take_line())));
      default:
        return false;
    }
  }

  bool run_container(PickleOp op) {
    using enum PickleOp;
    switch (op) {
      case empty_list:
      case empty_tuple:
        return push({.kind = Kind::list});
      case empty_dict:
        return push({.kind = Kind::dict});
      case empty_set:
        return push({.kind = Kind::set});
      case list:
      case tuple:
      case frozenset:
        return push({.kind = op == frozenset ? Kind::set : Kind::list, .items = pop_to_mark()});
      case dict: {
        const Items items = pop_to_mark();
        push({.kind = Kind::dict});
        return extend(Kind::dict, items);
      }
      case tuple1:
      case tuple2:
      case tuple3:
        return push({.kind = Kind::list, .items = pop_several(int(op) - int(tuple1) + 1)});
      case append:
        return extend(Kind::list, pop_several(1));
      case appends:
        return extend(Kind::list, pop_to_mark());
      case setitem:
        return extend(Kind::dict, pop_several(2));
      case setitems:
        return extend(Kind::dict, pop_to_mark());
      case additems:
        return extend(Kind::set, pop_to_mark());
      default:
        return false;
    }
  }

  bool run_object(PickleOp op) {
    using enum PickleOp;
    switch (op) {
      case global: {
        const std::string_view module = take_line();
        return push_global(module, take_line());
      }
      case stack_global: {
        const Items names = pop_several(2);
        return push_global(names[0]->text, names[1]->text);
      }
      case reduce:
      case newobj:
      case newobj_ex: {
        const Items parts = pop_several(op == newobj_ex ? 3 : 2);
        return push_call(*parts[0], *parts[1]);
      }
      // These two make instances of Python 2's old-style classes.
      case inst: {
        const PickleObject arguments{.items = pop_to_mark()};
        run_object(global);
        return push_call(pop_one(), arguments);
      }
      case obj: {
        const PickleObject parts{.items = pop_to_mark()};
        return push_call(parts.at(0), {});
      }
      case build:
        // An object's attributes, such as the _metadata of a state_dict, are of no use here.
        pop_one();
        return true;
      case binpersid:
        return push({.kind = Kind::persistent, .items = pop_several(1)});
      default:
        return false;
    }
  }

  bool run_bookkeeping(PickleOp op) {
    using enum PickleOp;
    switch (op) {
      case proto:
        if (const uint64_t protocol = take_unsigned(1); protocol > 5) {
          throw InputError("the pickle has protocol {}, and only those up to 5 are read", protocol);
        }
        return true;
      case frame:
        take(8);
        return true;
      case mark:
        marks_.push_back(stack_.size());
        return true;
      case pop:
        pop_one();
        return true;
      case pop_mark:
        pop_to_mark();
        return true;
      case duplicate:
        stack_.push_back(&top());
        return true;
      case text_put:
        return remember(pickled_number(take_line(), false).as_integer());
      case text_get:
        return recall(pickled_number(take_line(), false).as_integer());
      case memoize:
        return remember(memo_.size());
      case binput:
      case long_binput:
        return remember(take_unsigned(op == binput ? 1 : 4));
      case binget:
      case long_binget:
        return recall(take_unsigned(op == binget ? 1 : 4));
      default:
        return false;
    }
  }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) {
      throw InputError("the pickle ends early; the file is cut off or damaged");
    }
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  uint64_t take_unsigned(size_t width) {
    uint64_t number = 0;
    std::memcpy(&number, take(width).data(), width);
    return number;
  }
  PickleOp take_op() { return PickleOp(take(1).front()); }
  std::string_view take_counted(size_t width) { return take(take_unsigned(width)); }
  std::string_view take_line() {
    const std::string_view line = take(rest_.find('\n'));
    take(1);
    return line;
  }

  // This and the other steps return true, for "the instruction is known".
  bool push(PickleObject object) {
    stack_.push_back(&graph_.objects_.emplace_back(std::move(object)));
    return true;
  }

  bool push_string(std::string_view text) {
    if (text.size() > limits::kLineBytes) {
      throw InputError("a string is longer than the limit of {} MiB", limits::kLineBytes >> 20);
    }
    return push({.kind = Kind::string, .text = text});
  }

  bool push_global(std::string_view module, std::string_view name) {
    constexpr size_t kLongestName = 100;
    const std::string& global =
        graph_.texts_.emplace_back(fmt::format("{}.{}", excerpt(module, kLongestName), excerpt(name, kLongestName)));
    if (global != kOrderedDict && !allows_(global)) {
      throw InputError("the pickle names {}, but only plain data is read, and no code is run", global);
    }
    return push({.kind = Kind::global, .text = global});
  }

  bool push_call(const PickleObject& callee, const PickleObject& arguments) {
    constexpr size_t kMostArguments = 64;
    if ((callee.kind != Kind::global && callee.kind != Kind::call && callee.kind != Kind::persistent) ||
        arguments.items.size() > kMostArguments) {
      fail_damaged("a call has no function, or too many arguments");
    }
    if (callee.text != kOrderedDict) {
      return push({.kind = Kind::call, .text = callee.text, .items = arguments.items});
    }
    // Python 2 passes the entries as a list of pairs; Python 3 sets them afterwards.
    PickleObject dict{.kind = Kind::dict};
    if (!arguments.items.empty()) {
      for (const PickleObject* pair : arguments.at(0).items) {
        dict.items.insert(dict.items.end(), {&pair->at(0), &pair->at(1)});
      }
    }
    copied_items_ += std::ssize(dict.items);
    if (copied_items_ > graph_.stored_bytes_) {
      fail_damaged("the same entries fill many dicts");
    }
    return push(std::move(dict));
  }

  bool extend(Kind kind, const Items& items) {
    PickleObject& container = top();
    // An object that takes entries, such as a defaultdict, is as good as a dict.
    if (container.kind == Kind::call && kind == Kind::dict) {
      container = {.kind = Kind::dict};
    }
    // Objects of other classes are never built, so items for them are dropped.
    if (container.kind == Kind::call) {
      return true;
    }
    if (container.kind != kind || (kind == Kind::dict && items.size() % 2 != 0)) {
      fail_damaged("items do not fit their container");
    }
    container.items.insert(container.items.end(), items.begin(), items.end());
    return true;
  }

  bool remember(uint64_t index) {
    // Each entry takes at least a byte of the file, so a greater index cannot be right.
    if (index > uint64_t(graph_.stored_bytes_) + 255) {
      fail_damaged("a reference is out of range");
    }
    memo_.resize(std::max<size_t>(memo_.size(), index + 1));
    memo_[index] = &top();
    return true;
  }

  bool recall(uint64_t index) {
    if (index >= memo_.size() || memo_[index] == nullptr) {
      fail_damaged("a reference leads nowhere");
    }
    stack_.push_back(memo_[index]);
    return true;
  }

  void require_on_stack(size_t count) const {
    if (stack_.size() < count + (marks_.empty() ? 0 : marks_.back())) {
      fail_damaged("an instruction lacks its operands");
    }
  }
  PickleObject& top() {
    require_on_stack(1);
    return *stack_.back();
  }
  PickleObject& pop_one() {
    PickleObject& object = top();
    stack_.pop_back();
    return object;
  }
  Items pop_several(size_t count) {
    require_on_stack(count);
    Items items(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }
  Items pop_to_mark() {
    if (marks_.empty()) {
      fail_damaged("an instruction lacks its operands");
    }
    Items items = pop_several(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  PickleGraph& graph_;
  std::string_view rest_;
  const Allows& allows_;
  std::vector<PickleObject*> stack_;
  std::vector<size_t> marks_;
  std::vector<PickleObject*> memo_;
  int64_t copied_items_ = 0;
};

PickleGraph::PickleGraph(std::string_view bytes, const Allows& allows) : stored_bytes_(std::ssize(bytes)) {
  root_ = Machine(*this, bytes, allows).run();
}

std::vector<const PickleObject*> PickleGraph::persistent_ids() const {
  Items ids;
  for (const PickleObject& object : objects_) {
    if (object.kind == Kind::persistent) {
      ids.push_back(&object.at(0));
    }
  }
  return ids;
}

Value PickleGraph::to_value(const Interpret& interpret) const {
  int64_t expanded_bytes = 0;
  check_expansion(*root_, 0, stored_bytes_, expanded_bytes);
  return convert(*root_, interpret);
}

}  // namespace rtrain
