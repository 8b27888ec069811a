#pragma once

#include "graph/node.h"

// The parts of register_nn_classes, one for each source file of nodes.
namespace rtrain {

void register_basic_nodes(NodeRegistry& registry);
void register_combining_nodes(NodeRegistry& registry);
void register_reduce(NodeRegistry& registry);
void register_selecting_nodes(NodeRegistry& registry);
void register_framing_nodes(NodeRegistry& registry);
void register_transformers(NodeRegistry& registry);
void register_frame_losses(NodeRegistry& registry);
void register_convolution_classes(NodeRegistry& registry);
void register_batch_norm_class(NodeRegistry& registry);
void register_audio_classes(NodeRegistry& registry);
void register_conv_subsample_class(NodeRegistry& registry);
void register_conformer_class(NodeRegistry& registry);
void register_ctc_loss(NodeRegistry& registry);

}  // namespace rtrain
