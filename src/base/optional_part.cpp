#include "base/optional_part.h"

#include <dlfcn.h>

#include "base/error.h"

namespace rtrain {

void* symbol_of_part(const std::string& part, const char* symbol) {
  const std::string name = fmt::format("librtrain_{}.so", part);
  // The executable's search path has the folder. Python's own modules need the interpreter's symbols to be global.
  void* const library = dlopen(name.c_str(), RTLD_NOW | (part == "python" ? RTLD_GLOBAL : RTLD_LOCAL));
  if (void* const address = library != nullptr ? dlsym(library, symbol) : nullptr) {
    return address;
  }
  const char* const remedy = part == "python" ? "install it with `scripts/install --python PREFIX`, or build it with "
                                                "`scripts/setup --python`"
                                              : "build rtrain with -DRTRAIN_ARROW_PART=ON";
  const std::string reason = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread.
  throw InputError("this needs the {} part of rtrain, which {}; {}", part,
                   reason.starts_with(name + ": cannot open") ? "is not installed" : "does not load (" + reason + ")",
                   remedy);
}

}  // namespace rtrain
