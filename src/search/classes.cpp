#include "search/classes.h"

#include "search/nodes.h"

namespace rtrain {

void register_search_classes(Registry& registry) {
  register_beam_search(registry);
  register_ctc_align(registry);
  register_ctc_search(registry);
  register_choose_labels(registry);
  register_prior_classes(registry);
  register_rerank_classes(registry);
  register_rescoring_classes(registry);
  register_sampling_classes(registry);
  register_transducer_search(registry);
}

}  // namespace rtrain
