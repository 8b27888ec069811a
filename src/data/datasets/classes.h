#pragma once

#include <functional>
#include <initializer_list>
#include <optional>

#include "config/options.h"
#include "data/ordering_options.h"
#include "data/source.h"

// The built-in dataset classes, most in the file of their name.
namespace rtrain::datasets {

using Maker = SourcePtr(const Options& options, const OrderingOptions& ordering);

Maker make_bliss;
Maker make_combined;
Maker make_concat;
Maker make_concat_seqs;
Maker make_distribute_files;
Maker make_hdf;
Maker make_kaldi;
Maker make_lhotse;
Maker make_lm;
Maker make_manifest;
Maker make_meta;
Maker make_multi_proc;
Maker make_ogg_zip;
Maker make_parallel_text;
Maker make_parquet;
Maker make_prompts;
Maker make_static;
Maker make_task_12ax;
Maker make_text_dict;
Maker make_text_windows;
Maker make_translation;
Maker make_variable;

using Describer = std::optional<Schema>(const Options& options);

Describer describe_combined;
Describer describe_concat;
Describer describe_concat_seqs;
Describer describe_distribute_files;
Describer describe_kaldi_or_bliss;
Describer describe_lhotse;
Describer describe_lm;
Describer describe_manifest;
Describer describe_meta;
Describer describe_multi_proc;
Describer describe_ogg_zip;
Describer describe_parallel_text;
Describer describe_parquet;
Describer describe_prompts;
Describer describe_text_dict;
Describer describe_text_windows;
Describer describe_translation;
Describer describe_variable;

// These two refuse unknown keys at once, because a dataset that is only described gets no other check of its options.
VocabularyPtr read_vocabulary(const Setting& setting);
std::shared_ptr<const AudioReader> read_audio_reader(const Options& options);

// For a describer that has read optional keys, a misspelling of which would give it another schema. `others` are the
// keys that only the opened dataset reads.
void reject_unknown_keys(const Options& options, std::initializer_list<const char*> others);

// One path or a list of them, but not an empty list.
std::vector<Path> read_files(const Options& options, std::string_view key);

// The field of a key that the config names at `place`; an InputError if the member has no such key.
Field member_field(const Schema& member, const std::string& key, const Setting& place);

}  // namespace rtrain::datasets
