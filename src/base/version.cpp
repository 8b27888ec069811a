#include "base/version.h"

namespace rtrain {

const char* version() { return RTRAIN_VERSION; }

}  // namespace rtrain
