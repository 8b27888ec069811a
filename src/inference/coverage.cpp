#include "inference/coverage.h"

#include "base/log.h"
#include "base/notice.h"
#include "base/text.h"
#include "distributed/ranks.h"
#include "inference/inference.h"
#include "ops/transfer.h"

namespace rtrain {
namespace {

void report_cuts(const Coverage::Cuts& cuts, int64_t sequences, const std::string& dataset, bool in_training) {
  const Spec::Search& search = cuts.search;
  const std::string example =
      cuts.example_tag.empty() ? "" : fmt::format(", such as '{}'", excerpt(cuts.example_tag, 200));
  const std::string counts =
      fmt::format("{}: {} cut the best hypothesis of {} of the {} sequences of {} before its end{}", search.limit_where,
                  search.limit_is_default ? "its default" : "this limit", cuts.best, sequences, dataset, example);
  if (cuts.best == 0) {
    log::info("{}: cut {} hypotheses of {} before their end, but no best one", search.limit_where, cuts.all, dataset);
  } else if (!in_training) {
    warn_once("cut_hypotheses", "{}; set it higher", counts);
  } else {
    // A young model often fails to end, so that alone is no cause for a warning.
    log::info("{}", counts);
    if (search.limit_is_default) {
      warn_once("cut_hypotheses", "{}: its default cuts hypotheses before their end; state a limit",
                search.limit_where);
    }
  }
}

}  // namespace

void Coverage::count_cuts(const Batch& batch, const Results& results) {
  for (auto& [name, counts] : cuts) {
    const Sequences& flags = results.values.at(name + ".cut");
    const Array is_cut = to_array(flags.values);
    const std::vector<int64_t>& owners = flags.layout->nesting().owners;
    for (size_t i = 0; i < owners.size(); ++i) {
      if (!is_cut.values<bool>()[i]) {
        continue;
      }
      ++counts.all;
      if ((i == 0 || owners[i - 1] != owners[i]) && counts.best++ == 0) {
        counts.example_tag = batch.tags[owners[i]];
      }
    }
  }
}

void Coverage::sum_over(const Ranks& ranks) {
  std::vector<int64_t*> counts = {&sequences, &dropped};
  for (auto& [name, own] : cuts) {
    counts.insert(counts.end(), {&own.best, &own.all});
  }
  std::vector<double> sums(counts.size());
  for (size_t i = 0; i < counts.size(); ++i) {
    sums[i] = double(*counts[i]);
  }
  sums = ranks.all_reduce(sums);
  for (size_t i = 0; i < counts.size(); ++i) {
    *counts[i] = int64_t(sums[i]);
  }
}

void Coverage::report(const Experiment& experiment, const InferenceJob& job) const {
  if (job.shard.index > 0) {
    return;
  }
  if (dropped > 0) {
    const char* key = experiment.scoring.filters_lengths ? "filter_scored_seqs" : "chunking";
    warn_once("sequences_left_out", "{}: leaves out {} of the {} sequences of {}", experiment.config.root().where(key),
              dropped, sequences, job.dataset_name);
  }
  for (const auto& [name, own] : cuts) {
    if (own.all > 0) {
      report_cuts(own, sequences - dropped, job.dataset_name, experiment.network().use() == Network::Use::training);
    }
  }
}

}  // namespace rtrain
