#pragma once

#include "graph/node.h"

// The parts of register_nn_classes, one for each source file of nodes.
namespace rtrain {

void register_basic_nodes(Registry& registry);
void register_combining_nodes(Registry& registry);
void register_reduce(Registry& registry);
void register_selecting_nodes(Registry& registry);
void register_framing_nodes(Registry& registry);
void register_attention_nodes(Registry& registry);
void register_transformers(Registry& registry);
void register_frame_losses(Registry& registry);
void register_convolution_classes(Registry& registry);
void register_batch_norm_class(Registry& registry);
void register_audio_classes(Registry& registry);
void register_conv_subsample_class(Registry& registry);
void register_conformer_class(Registry& registry);
void register_ctc_loss(Registry& registry);
void register_transducer_classes(Registry& registry);

}  // namespace rtrain
