#include "nn/speech_classes.h"

namespace rtrain {

void register_speech_classes(NodeRegistry& registry) {
  register_convolution_classes(registry);
  register_batch_norm_class(registry);
  register_audio_classes(registry);
  register_conv_subsample_class(registry);
  register_conformer_class(registry);
  register_ctc_loss(registry);
}

}  // namespace rtrain
