#pragma once

#include "graph/graph.h"

// Checks that the parts of a network mean the same by a label. What would give wrong results is an InputError, and what
// may be meant gets a warning.
namespace rtrain {

// Whatever reads logits as CTC does must use the blank that they are trained with.
void check_blanks(const Graph& graph);

// Compares the vocabularies of tied embeddings, of logits and their targets, and those of a search: of its models, its
// prompt and its `vocab_of`.
void check_vocabularies(const Graph& graph);

}  // namespace rtrain
