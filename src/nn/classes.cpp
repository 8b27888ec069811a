#include "nn/classes.h"

#include "nn/class_groups.h"
#include "nn/speech_classes.h"

namespace rtrain {

void register_nn_classes(NodeRegistry& registry) {
  register_basic_nodes(registry);
  register_combining_nodes(registry);
  register_reduce(registry);
  register_selecting_nodes(registry);
  register_framing_nodes(registry);
  register_transformers(registry);
  register_frame_losses(registry);
  register_speech_classes(registry);
}

}  // namespace rtrain
