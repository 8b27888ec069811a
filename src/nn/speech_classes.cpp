#include "nn/speech_classes.h"

namespace rtrain {

void register_speech_classes(NodeRegistry& /*registry*/) {}

}  // namespace rtrain
