#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/options.h"
#include "data/dataset.h"

// The option `files` of DistributeFilesDataset.
namespace rtrain::datasets {

// Files that belong together, each under the placeholder that stands for it: "files" or "files.NAME".
struct FileGroup {
  std::map<std::string, Path> files;
  int64_t bytes = 0;

  // The files are opened anew in each pass, and the epochs were dealt out by their first sizes.
  void warn_if_resized() const;
};

// All groups have the same placeholders. The paths are absolute.
std::vector<FileGroup> read_file_groups(const Setting& setting);

// Deals at least `count` items, in order, into that many bins of about equal size. Gives the positions in each bin.
std::vector<Indices> deal_into_bins(const std::vector<int64_t>& sizes, int64_t count);

}  // namespace rtrain::datasets
