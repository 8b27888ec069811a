#pragma once

#include "graph/node.h"

namespace rtrain {

// Adds convolution, pooling, batch norm, audio features, the Conformer and the CTC loss.
void register_speech_classes(NodeRegistry& registry);

// Its parts, one for each source file.
void register_convolution_classes(NodeRegistry& registry);
void register_batch_norm_class(NodeRegistry& registry);
void register_audio_classes(NodeRegistry& registry);
void register_conv_subsample_class(NodeRegistry& registry);
void register_conformer_class(NodeRegistry& registry);
void register_ctc_loss(NodeRegistry& registry);

}  // namespace rtrain
