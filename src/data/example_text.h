#pragma once

#include <functional>
#include <string>

#include "data/batch.h"
#include "data/example_stream.h"
#include "data/schema.h"

// Sequences and batches as `dump-dataset` prints them.
namespace rtrain {

std::string as_json_line(const Example& example, const Schema& schema);
std::string as_text(const Example& example, const Schema& schema);
std::string as_json_line(const Batch& batch, const Schema& schema);
std::string as_text(const Batch& batch, const Schema& schema, int64_t number);

// Gives a sequence's item in a text dict: its n-best list, its transcript, or else the text of its labels.
// Labels are decoded only where the corpus lacks their text.
std::function<std::string(const PlacedExample&)> text_dict_item(const Schema& schema, const Corpus& corpus);

}  // namespace rtrain
