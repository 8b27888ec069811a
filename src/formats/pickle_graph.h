#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"

// A pickle as a graph of plain objects. A call is only recorded, never made.
// Failures are InputErrors without a file's name, which the caller adds.
namespace rtrain {

// The instructions that Python's pickletools module documents, as far as protocols 2 to 5 use them.
enum class PickleOp : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  pop = '0',
  pop_mark = '1',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  newobj = 0x81,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  long4 = 0x8b,
  short_binunicode = 0x8c,
  binunicode8 = 0x8d,
  binbytes8 = 0x8e,
  empty_set = 0x8f,
  additems = 0x90,
  frozenset = 0x91,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
  bytearray8 = 0x96
};

struct PickleObject {
  enum class Kind { none, boolean, integer, real, string, bytes, list, set, dict, global, call, persistent };

  Kind kind = Kind::none;
  int64_t integer = 0;
  double real = 0;
  // A string, bytes, or the "module.name" of a global or of what a call calls.
  std::string_view text{};
  // The items of a list or set; a dict's keys and values in turn; a call's arguments; a persistent id.
  std::vector<const PickleObject*> items{};

  // Each throws if there is no such item, or if the object is of another kind.
  const PickleObject& at(size_t index) const;
  int64_t as_integer() const;
};

class PickleGraph {
 public:
  // Whether the pickle may name this "module.name". OrderedDict is always allowed, and becomes a dict.
  using Allows = std::function<bool(std::string_view global)>;
  // Gives a value for an object that is not plain data.
  using Interpret = std::function<Value(const PickleObject& object)>;

  // `bytes` must outlive the graph.
  PickleGraph(std::string_view bytes, const Allows& allows);

  // Shared objects are copied, so cycles and runaway expansion are refused here.
  Value to_value(const Interpret& interpret) const;

 private:
  class Machine;

  int64_t stored_bytes_;
  std::deque<PickleObject> objects_;
  std::deque<std::string> global_names_;
  const PickleObject* root_ = nullptr;
};

}  // namespace rtrain
