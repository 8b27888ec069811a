#pragma once

#include <memory>
#include <vector>

#include "config/options.h"
#include "graph/decoder.h"
#include "graph/graph.h"

// A language model made of plain nodes, such as embedding, lstm and linear, as a Decoder.
namespace rtrain {

// The Stepwise nodes that lead from labels to `last`, in order; the first may be a Decoder without an encoder. Anything
// else is an InputError at `reference`.
std::vector<const Vertex*> chain_ending_in(const Edge& last, const Setting& reference);

std::shared_ptr<const Decoder> make_chain_decoder(const std::vector<const Vertex*>& chain);

}  // namespace rtrain
