#include "python/torch_code.h"

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/python_variable.h>

#include <map>

namespace rtrain::python {
namespace {

// Needs the lock.
void seed_generators(uint64_t seed, at::Device device) {
  for (const at::Device each : {at::Device(at::kCPU), device}) {
    at::Generator generator = at::globalContext().defaultGenerator(each);
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(seed);
  }
  bridge("seed_python")(seed);
}

class Autocast {
 public:
  Autocast(at::DeviceType device, at::ScalarType type) : device_(device), is_on_(type != at::kFloat) {
    if (is_on_) {
      at::autocast::set_autocast_dtype(device, type);
      at::autocast::set_autocast_enabled(device, true);
      at::autocast::increment_nesting();
    }
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() {
    if (is_on_) {
      at::autocast::decrement_nesting();
      at::autocast::clear_cache();
      at::autocast::set_autocast_enabled(device_, false);
    }
  }

 private:
  at::DeviceType device_;
  bool is_on_;
};

}  // namespace

py::object wrap(const at::Tensor& tensor) { return py::reinterpret_steal<py::object>(THPVariable_Wrap(tensor)); }

at::Tensor unwrap(py::handle object, std::string_view what) {
  if (!THPVariable_Check(object.ptr())) {
    throw Error("{} must be a tensor, but is {}", what, Py_TYPE(object.ptr())->tp_name);
  }
  return THPVariable_Unpack(object.ptr());
}

class TorchCode::Submodule final : public Module {
 public:
  using Module::add_alias;
  using Module::Module;

  const Parameter* add(const std::string& key, const at::Tensor& own, bool is_buffer) {
    const at::Tensor start = own.detach().to(at::kCPU, at::kFloat);
    Parameter* parameter =
        add_parameter(key, own.sizes().vec(), [start](at::Tensor& value, Rng&) { value.copy_(start); });
    parameter->is_buffer = is_buffer;
    parameter->trainable = own.requires_grad();
    return parameter;
  }
};

TorchCode::TorchCode(const Options& options, NodeBuilder& build)
    : Module("python"), is_packed_(options.choice("layout", {"padded", "packed"}, "padded") == "packed") {
  for (const Setting& input : options.at("from").one_or_many()) {
    specs_.push_back(build.input(input));
  }
  if (specs_.empty()) {
    throw options.error("from", "at least one input is needed");
  }
  with_python_at(options.at("module"), [&] {
    seed_generators(Rng(build.behavior().seed).derive(build.name()).next(), at::kCPU);
    code_ = share(load_code(options, "module"));
  });
}

void TorchCode::adopt_state() {
  std::map<std::string, Submodule*> submodules;
  // A tensor may stand in several places.
  std::map<const void*, const Parameter*> known;
  for (const py::handle entry : bridge("state_of")(*code_)) {
    const auto [path, class_name, table, key, is_buffer] =
        entry.cast<std::tuple<std::string, std::string, py::dict, std::string, bool>>();
    const std::string name = path.empty() ? key : fmt::format("{}.{}", path, key);
    const at::Tensor own = unwrap(table[py::str(key)], name);
    if (own.is_complex() || (!own.is_floating_point() && !own.to(at::kFloat).to(own.scalar_type()).equal(own))) {
      throw Error("float32 cannot hold '{}'; make it a buffer with persistent=False", name);
    }
    Submodule*& owner = submodules[path];
    if (owner == nullptr) {
      auto made = std::make_unique<Submodule>(class_name);
      owner = made.get();
      add_child(path, std::move(made));
    }
    const Parameter*& parameter = known[own.unsafeGetTensorImpl()];
    if (parameter != nullptr) {
      owner->add_alias(key, parameter);
    } else {
      parameter = owner->add(key, own, is_buffer);
    }
    slots_.push_back(
        {parameter, name, key, share(table), own.scalar_type(), is_buffer && own.isfinite().all().item<bool>()});
  }
}

void TorchCode::call(const Inputs& inputs, Context& context, const std::function<void(py::handle)>& use) const {
  const at::Device device = inputs[0].layout->device();
  std::vector<at::Tensor> arguments;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [values, layout] = inputs[i];
    // The code may change its arguments in place, and other nodes share these.
    arguments.push_back(is_packed_ || !specs_[i].has_time ? values.clone() : layout->padded(values));
    arguments.push_back(layout->lengths_on_device().clone());
  }
  with_python([&] {
    bind_state(context, device);
    if (context.training) {
      // From the keys of the dropout masks, which repeat when a layer is recomputed.
      seed_generators(context.next_dropout_key().key, device);
    }
    py::tuple wrapped(arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      wrapped[i] = wrap(arguments[i]);
    }
    const py::object result = [&] {
      const Autocast autocast(device.type(), context.compute_type);
      return (*code_)(*wrapped);
    }();
    use(result);
    note_changed_buffers(context);
  });
}

void TorchCode::bind_state(const Context& context, at::Device device) const {
  if (prepared_ != std::pair(context.training, device)) {
    bridge("prepare")(*code_, context.training, device.str());
    prepared_ = {context.training, device};
  }
  for (const Slot& slot : slots_) {
    const at::Tensor& value = slot.parameter->value;
    // A step that fails must leave no trace, so in training the code gets copies of the buffers.
    const bool needs_copy = slot.may_change && context.training;
    if (needs_copy || slot.type != at::kFloat || !slot.bound.is_same(value)) {
      slot.bound = value.to(slot.type, /*non_blocking=*/false, /*copy=*/needs_copy);
      (*slot.table)[py::str(slot.key)] = wrap(slot.bound);
    }
  }
}

void TorchCode::note_changed_buffers(Context& context) const {
  for (const Slot& slot : slots_) {
    if (slot.may_change && context.training && !slot.parameter->is_frozen) {
      const at::Tensor now = unwrap((*slot.table)[py::str(slot.key)], slot.name).detach();
      if (now.sizes() != slot.bound.sizes()) {
        throw Error("the buffer '{}' has changed its shape; register it with persistent=False", slot.name);
      }
      context.buffer_updates.push_back({slot.parameter->value, now.to(at::kFloat), /*momentum=*/1});
    }
  }
}

}  // namespace rtrain::python
