#pragma once

#include "formats/pending_folder.h"
#include "runtime/experiment.h"

namespace rtrain {

// The config without its corpora, its run folder and its sources of weights. What the datasets said of the data keys
// goes into `extern_data`. The files that it still names are copied into `folder`.
Value portable_config(const Experiment& experiment, const PendingFolder& folder);

}  // namespace rtrain
