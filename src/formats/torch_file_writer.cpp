#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "formats/pickle_graph.h"
#include "formats/tensor_types.h"
#include "formats/torch_file.h"
#include "formats/zip_writer.h"

namespace rtrain {
namespace {

using enum PickleOp;

// Writes protocol 2, with only the instructions that torch.load(weights_only=True) accepts.
class TorchPickler {
 public:
  explicit TorchPickler(const Value& value) {
    put(proto);
    put_raw(uint8_t{2});
    put_value(value);
    put(stop);
  }

  std::string_view pickle() const { return pickle_; }
  const std::vector<Array>& storages() const { return storages_; }

 private:
  void put(PickleOp op) { pickle_ += char(op); }

  template <typename Number>
  void put_raw(Number number) {
    pickle_.append(reinterpret_cast<const char*>(&number), sizeof number);
  }

  void put_value(const Value& value) {
    if (value.is_null()) {
      put(none);
    } else if (value.is_bool()) {
      put(value.as_bool() ? newtrue : newfalse);
    } else if (value.is_int()) {
      put_integer(value.as_int());
    } else if (value.is_number()) {
      put(binfloat);
      put_raw(__builtin_bswap64(std::bit_cast<uint64_t>(value.as_number())));
    } else if (value.is_string()) {
      put_string(value.as_string());
    } else if (value.is_array()) {
      put_tensor(value.as_array());
    } else if (value.is_list()) {
      put_list(value.as_list());
    } else {
      put_dict(value.as_dict());
    }
  }

  void put_integer(int64_t integer) {
    if (integer == int32_t(integer)) {
      put(binint);
      put_raw(int32_t(integer));
    } else {
      put(long1);
      put_raw(uint8_t{sizeof integer});
      put_raw(integer);
    }
  }

  void put_string(std::string_view bytes) {
    const std::string text = replace_invalid_utf8(bytes);
    put(binunicode);
    put_raw(uint32_t(text.size()));
    pickle_ += text;
  }

  void put_list(const Value::List& items) {
    put(empty_list);
    put(mark);
    for (const Value& item : items) {
      put_value(item);
    }
    put(appends);
  }

  void put_dict(const Value::Dict& entries) {
    put(empty_dict);
    put(mark);
    for (const auto& [key, item] : entries) {
      put_value(key);
      put_value(item);
    }
    put(setitems);
  }

  void put_global(std::string_view name) {
    const size_t dot = name.rfind('.');
    put(global);
    pickle_ += fmt::format("{}\n{}\n", name.substr(0, dot), name.substr(dot + 1));
  }

  void put_sizes(const Shape& sizes) {
    put(mark);
    for (const int64_t size : sizes) {
      put_integer(size);
    }
    put(tuple);
  }

  void put_tensor(const Array& array) {
    if (array.dtype() == DType::string) {
      throw Error("an array of strings cannot be saved as a tensor");
    }
    const std::string_view storage = TensorType::of(array.dtype())->torch_storage;
    const bool typed = !storage.empty();
    put_global(typed ? "torch._utils._rebuild_tensor_v2" : "torch._utils._rebuild_tensor_v3");
    put(mark);
    put_storage(array, typed ? storage : kUntypedStorage, typed ? array.size() : std::ssize(array.bytes()));
    put_integer(0);  // The offset.
    put_sizes(array.shape());
    put_sizes(contiguous_strides(array.shape()));
    put(newfalse);                          // requires_grad
    put_global("collections.OrderedDict");  // No backward hooks.
    put(empty_tuple);
    put(reduce);
    if (!typed) {
      put_global(fmt::format("torch.{}", name_of(array.dtype())));
    }
    put(tuple);
    put(reduce);
  }

  void put_storage(const Array& array, std::string_view type, int64_t size) {
    const auto [entry, is_new] = keys_.try_emplace({array.data(), array.size(), array.dtype()}, storages_.size());
    if (is_new) {
      storages_.push_back(array);
    }
    put(mark);
    put_string("storage");
    put_global(type);
    put_string(std::to_string(entry->second));
    put_string("cpu");
    put_integer(size);
    put(tuple);
    put(binpersid);
  }

  static Shape contiguous_strides(const Shape& shape) {
    Shape strides(shape.size(), 1);
    for (size_t axis = shape.size(); axis-- > 1;) {
      strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
    }
    return strides;
  }

  std::string pickle_;
  std::vector<Array> storages_;
  std::map<std::tuple<const void*, int64_t, DType>, size_t> keys_;
};

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

}  // namespace

void write_torch_file(const Path& file, const Value& value) {
  const TorchPickler pickler(value);
  std::vector<ZipMember> members{{"archive/data.pkl", bytes_of(pickler.pickle())},
                                 {"archive/byteorder", bytes_of("little")}};
  for (size_t key = 0; key < pickler.storages().size(); ++key) {
    members.push_back({fmt::format("archive/data/{}", key), pickler.storages()[key].bytes()});
  }
  members.push_back({"archive/version", bytes_of("3\n")});
  write_zip_file(file, members);
}

}  // namespace rtrain
