#pragma once

#include <string>
#include <vector>

#include "config/options.h"
#include "metrics/weight_tuning.h"

namespace rtrain {

// The weights of the parts of one search's score: where the config has them, and how far tuning may move them.
class SearchWeights {
 public:
  // `search` names the node, whose score has these `parts`. The weights of those in `fixed` stay.
  SearchWeights(const Options& root, const Setting& search, std::vector<std::string> parts,
                const std::vector<std::string>& fixed);

  // If so, the hypotheses do not depend on the weights.
  bool is_rerank() const { return is_rerank_; }
  // The config's own weights.
  const std::vector<double>& start() const { return start_; }
  const std::vector<WeightRange>& ranges() const { return ranges_; }

  // The values of --set that give the search these weights.
  std::vector<std::string> assignments(const std::vector<double>& weights) const;
  void log(const std::string& title, double value, const std::vector<double>& weights) const;

 private:
  void add_part(const std::string& path, const Options& node, const std::string& part);
  void set_ranges(const std::vector<std::string>& fixed);

  std::vector<std::string> parts_;
  bool is_rerank_ = false;
  // These have an entry for each part; `keys_` are dotted paths in the config.
  std::vector<std::string> keys_;
  std::vector<double> start_;
  std::vector<WeightRange> ranges_;
};

}  // namespace rtrain
