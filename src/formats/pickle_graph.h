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

// The instructions that Python's pickletools module documents, as far as plain data and checkpoints use them.
enum class PickleOp : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  pop = '0',
  pop_mark = '1',
  duplicate = '2',
  binbytes = 'B',
  short_binbytes = 'C',
  text_float = 'F',
  binfloat = 'G',
  text_int = 'I',
  binint = 'J',
  binint1 = 'K',
  text_long = 'L',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  text_string = 'S',
  binstring = 'T',
  short_binstring = 'U',
  text_unicode = 'V',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  dict = 'd',
  appends = 'e',
  text_get = 'g',
  binget = 'h',
  inst = 'i',
  long_binget = 'j',
  list = 'l',
  obj = 'o',
  text_put = 'p',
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
  newobj_ex = 0x92,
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
  // A string, which need not be UTF-8 before `to_value` has checked it; bytes; or the "module.name" of a global or of
  // what a call calls.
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

  // `bytes` must outlive the graph. They may go on after the pickle's end.
  PickleGraph(std::string_view bytes, const Allows& allows);

  // From protocol 2 on, a pickle starts with its number; before, with a container or the class of one.
  static bool starts_like_one(std::string_view bytes) { return bytes.substr(0, 1).find_first_of("\x80(]})c") == 0; }

  // In bytes.
  int64_t size() const { return stored_bytes_; }
  // The items of all objects of the kind `persistent`, those in dropped attributes too.
  std::vector<const PickleObject*> persistent_ids() const;

  // Shared objects are copied, so cycles and runaway expansion are refused here.
  Value to_value(const Interpret& interpret) const;

 private:
  class Machine;

  int64_t stored_bytes_;
  std::deque<PickleObject> objects_;
  // The texts that do not stand in the pickle as they are.
  std::deque<std::string> texts_;
  const PickleObject* root_ = nullptr;
};

}  // namespace rtrain
