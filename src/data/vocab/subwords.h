#pragma once

#include "data/vocabulary.h"

namespace rtrain::vocab {

VocabularyPtr make_byte_pair_encoding(const Options& options);
VocabularyPtr make_hugging_face_tokenizer(const Options& options);
VocabularyPtr make_sentence_pieces(const Options& options);

}  // namespace rtrain::vocab
