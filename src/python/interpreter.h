#pragma once

#include <pybind11/pybind11.h>

#include <functional>
#include <memory>

#include "rtrain/plugin.h"

// The embedded interpreter. No thread holds its lock except within `with_python`, so a backward pass and the loader's
// threads can always take it.
namespace rtrain::python {

namespace py = pybind11;

// Starts the interpreter on first use, and never ends it. A Python exception becomes an Error with the traceback.
void with_python(const std::function<void()>& work);
// The same, but every failure is an InputError at this setting.
void with_python_at(const Setting& setting, const std::function<void()>& work);

// It can be dropped without the lock.
using SharedObject = std::shared_ptr<py::object>;

// These three need the lock.
SharedObject share(py::object object);
// A function of bridge.py.
py::object bridge(const char* name);
// What the option `key` names, as FILE.py:NAME or package.module:NAME, with the option `arguments`.
py::object load_code(const Options& options, std::string_view key);

void register_module_classes(Registry& registry);
void register_postprocessing_dataset(Registry& registry);

}  // namespace rtrain::python
