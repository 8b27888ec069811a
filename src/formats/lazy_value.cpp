#include "formats/lazy_value.h"

#include <map>

namespace rtrain {

struct LazyValue::State {
  // A part of the outline, with real tensors in place of the placeholders.
  Value read(const Value& part) {
    if (part.is_array()) {
      const LazyTensor* tensor = tensor_at(part).get();
      if (!arrays.contains(tensor)) {
        arrays.emplace(tensor, tensor->read());
      }
      return arrays.at(tensor);
    }
    if (part.is_list()) {
      Value::List items;
      for (const Value& item : part.as_list()) {
        items.push_back(read(item));
      }
      return items;
    }
    if (part.is_dict()) {
      Value::Dict entries;
      for (const auto& [key, item] : part.as_dict()) {
        entries.emplace_back(read(key), read(item));
      }
      return entries;
    }
    return part;
  }

  const Value& read_once(const Value& part) {
    if (!parts.contains(&part)) {
      parts.emplace(&part, read(part));
    }
    return parts.at(&part);
  }

  const std::shared_ptr<const LazyTensor>& tensor_at(const Value& placeholder) const {
    return tensors.at(placeholder.as_array().values<int64_t>()[0]);
  }

  Value outline;
  std::vector<std::shared_ptr<const LazyTensor>> tensors;
  // What has been read so far.
  std::map<const LazyTensor*, Array> arrays;
  std::map<const Value*, Value> parts;
};

LazyTensors as_lazy_tensors(const Value& dict) {
  LazyTensors tensors;
  for (const auto& [name, value] : dict.as_dict()) {
    if (name.is_string() && value.is_array()) {
      const Array& array = value.as_array();
      tensors.push_back({name.as_string(), std::make_shared<LazyTensor>(
                                               LazyTensor{array.dtype(), array.shape(), [array] { return array; }})});
    }
  }
  return tensors;
}

LazyValue::LazyValue(const LazyTensors& tensors) : LazyValue(Value::Dict{}, {}) {
  for (const auto& [name, tensor] : tensors) {
    state_->outline.as_dict().emplace_back(name, placeholder(state_->tensors.size()));
    state_->tensors.push_back(tensor);
  }
}

LazyValue::LazyValue(Value outline, std::vector<std::shared_ptr<const LazyTensor>> tensors)
    : state_(std::make_shared<State>()) {
  state_->outline = std::move(outline);
  state_->tensors = std::move(tensors);
}

Value LazyValue::placeholder(size_t index) { return Array::of<int64_t>({int64_t(index)}, {}); }

const Value& LazyValue::outline() const { return state_->outline; }

const std::shared_ptr<const LazyTensor>& LazyValue::tensor(const Value& placeholder) const {
  return state_->tensor_at(placeholder);
}

LazyTensors LazyValue::tensors_in(const Value& dict) const {
  LazyTensors tensors;
  for (const auto& [name, value] : dict.as_dict()) {
    if (name.is_string() && value.is_array()) {
      tensors.push_back({name.as_string(), tensor(value)});
    }
  }
  return tensors;
}

const Value* LazyValue::find(const Value& key) const {
  const Value* entry = outline().find(key);
  return entry == nullptr ? nullptr : &state_->read_once(*entry);
}

const Value& LazyValue::at(const Value& key) const { return state_->read_once(outline().at(key)); }

LazyValue::operator const Value&() const { return state_->read_once(outline()); }

}  // namespace rtrain
