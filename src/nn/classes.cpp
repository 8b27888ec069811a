#include "nn/classes.h"

#include "nn/class_groups.h"

namespace rtrain {

void register_nn_classes(Registry& registry) {
  register_basic_nodes(registry);
  register_combining_nodes(registry);
  register_reduce(registry);
  register_selecting_nodes(registry);
  register_framing_nodes(registry);
  register_attention_nodes(registry);
  register_transformers(registry);
  register_frame_losses(registry);
  register_convolution_classes(registry);
  register_batch_norm_class(registry);
  register_audio_classes(registry);
  register_conv_subsample_class(registry);
  register_conformer_class(registry);
  register_ctc_loss(registry);
  register_transducer_classes(registry);
}

}  // namespace rtrain
