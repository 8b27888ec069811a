#pragma once

#include <functional>

#include "config/options.h"
#include "data/ordering_options.h"
#include "data/source.h"

namespace rtrain {

class Registry;

struct DatasetClass {
  static constexpr std::string_view kName = "dataset";
  using Maker = std::function<SourcePtr(const Options& options, const OrderingOptions& ordering)>;
  static void add_builtin(Registry& registry);
};

}  // namespace rtrain

// The built-in dataset classes, each in the file of its name.
namespace rtrain::datasets {

using Maker = SourcePtr(const Options& options, const OrderingOptions& ordering);

Maker make_combined;
Maker make_concat;
Maker make_concat_seqs;
Maker make_distribute_files;
Maker make_hdf;
Maker make_lm;
Maker make_manifest;
Maker make_meta;
Maker make_multi_proc;
Maker make_ogg_zip;
Maker make_static;
Maker make_task_12ax;
Maker make_text_dict;
Maker make_text_windows;
Maker make_translation;
Maker make_variable;

// One path or a list of them, but not an empty list.
std::vector<Path> read_files(const Options& options, std::string_view key);

// The field of a key that the config names at `place`; an InputError if the member has no such key.
Field member_field(const Schema& member, const std::string& key, const Setting& place);

}  // namespace rtrain::datasets
