#include "formats/pickle.h"

#include "base/located.h"
#include "formats/file_kind.h"
#include "formats/input_stream.h"
#include "formats/pickle_graph.h"

namespace rtrain {
namespace {

Value refuse(const PickleObject& object) {
  using Kind = PickleObject::Kind;
  throw InputError("the pickle holds {}; only dicts, lists, tuples, strings, numbers, booleans and None are read",
                   object.kind == Kind::bytes ? "bytes"
                   : object.kind == Kind::set ? "a set"
                                              : "an object");
}

}  // namespace

bool is_pickle_name(const Path& file) { return file.native().ends_with(".pkl") || file.native().ends_with(".pkl.gz"); }

Value read_pickle_file(const Path& file) { return parse_pickle(FileBytes(file).view(), file.native()); }

Value parse_pickle(std::string_view bytes, std::string_view name) {
  if (!PickleGraph::starts_like_one(bytes)) {
    refuse_known_kind(bytes, name, "a pickle");
  }
  return located([&] { return name; },
                 [&] { return PickleGraph(bytes, [](std::string_view) { return false; }).to_value(refuse); });
}

}  // namespace rtrain
