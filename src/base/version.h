#pragma once

namespace rtrain {

const char* version();

}  // namespace rtrain
