#include "python/interpreter.h"

#include <pybind11/embed.h>

#include <cmath>
#include <csignal>
#include <mutex>

namespace rtrain::python {
namespace {

constexpr const char* kBridge =
#include "bridge.inc"
    ;

// The globals of bridge.py.
py::dict* bridge_names = nullptr;

void start_interpreter() {
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.install_signal_handlers = 0;
  config.parse_argv = 0;
  config.buffered_stdio = 0;
  // Python finds its library and its packages from this.
  PyConfig_SetBytesString(&config, &config.program_name, RTRAIN_PYTHON_EXECUTABLE);
  struct sigaction on_interrupt{};
  sigaction(SIGINT, nullptr, &on_interrupt);
  py::initialize_interpreter(&config, 0, nullptr, /*add_program_dir_to_path=*/false);
  std::string problem;
  try {
    // Importing this takes over SIGINT, whatever the configuration says.
    py::module_::import("signal");
    sigaction(SIGINT, &on_interrupt, nullptr);
    bridge_names = new py::dict(py::arg("__name__") = "rtrain_bridge");
    py::exec(kBridge, *bridge_names);
  } catch (const py::error_already_set& error) {
    problem = error.what();
  }
  PyEval_SaveThread();
  if (!problem.empty()) {
    throw InputError("{} cannot import PyTorch and NumPy: {}", RTRAIN_PYTHON_EXECUTABLE, problem);
  }
}

py::object to_python(const Setting& setting) {
  if (setting.is_null()) {
    return py::none();
  }
  if (setting.is_bool()) {
    return py::bool_(setting.as<bool>());
  }
  if (setting.is_number()) {
    return setting.is_integer() ? py::object(py::int_(setting.as<int64_t>())) : py::float_(setting.as<double>());
  }
  if (setting.is_list()) {
    py::list items;
    for (const Setting& item : setting.items()) {
      items.append(to_python(item));
    }
    return items;
  }
  if (setting.is_map()) {
    py::dict entries;
    for (const std::string& key : setting.options().keys()) {
      const std::optional<Setting> entry = setting.options().find(key);
      entries[py::str(key)] = entry ? to_python(*entry) : py::none();
    }
    return entries;
  }
  // A text is a number if it is a variable or an expression.
  const auto text = setting.as<std::string>();
  try {
    const auto number = setting.as<double>();
    return std::abs(number) < 1e15 && number == std::floor(number) ? py::object(py::int_(int64_t(number)))
                                                                   : py::float_(number);
  } catch (const InputError&) {
    if (text.find("dim(") != std::string::npos) {
      throw;
    }
    return py::str(text);
  }
}

}  // namespace

void with_python(const std::function<void()>& work) {
  static std::once_flag started;
  std::call_once(started, start_interpreter);
  const py::gil_scoped_acquire lock;
  try {
    work();
  } catch (const py::error_already_set& error) {
    if (error.trace()) {
      PyException_SetTraceback(error.value().ptr(), error.trace().ptr());
    }
    throw Error("{}", bridge("describe")(error.value()).cast<std::string>());
  }
}

void with_python_at(const Setting& setting, const std::function<void()>& work) {
  try {
    with_python(work);
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    throw setting.error("{}", error.what());
  }
}

SharedObject share(py::object object) {
  return {new py::object(std::move(object)), [](const py::object* shared) {
            const py::gil_scoped_acquire lock;
            delete shared;
          }};
}

py::object bridge(const char* name) { return (*bridge_names)[name]; }

py::object load_code(const Options& options, std::string_view key) {
  const auto written = options.get<std::string>(key);
  const size_t colon = written.rfind(':');
  if (colon == std::string::npos || colon == 0 || colon + 1 == written.size()) {
    throw options.error(key, "expected FILE.py:NAME or package.module:NAME, found '{}'", written);
  }
  std::string source = written.substr(0, colon);
  if (source.ends_with(".py")) {
    source = options.path(key);
    source.resize(source.rfind(':'));
    if (std::error_code unreadable; !std::filesystem::exists(source, unreadable)) {
      throw options.error(key, "there is no file {}", source);
    }
  }
  const std::optional<Setting> arguments = options.find("arguments");
  if (arguments && !arguments->is_map()) {
    throw arguments->error("expected a mapping of names to values");
  }
  return bridge("load")(source, written.substr(colon + 1), arguments ? to_python(*arguments) : py::dict());
}

}  // namespace rtrain::python

RTRAIN_PLUGIN(registry) {
  rtrain::python::register_module_classes(registry);
  rtrain::python::register_postprocessing_dataset(registry);
}
