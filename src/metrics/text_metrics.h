#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "config/options.h"

namespace rtrain {

// Compares hypotheses with references over a whole set. Counts add up, across sequences and across ranks.
class TextMetric {
 public:
  using Counts = std::vector<double>;

  virtual ~TextMetric() = default;
  // Always the same number of counts.
  virtual Counts count(std::string_view hypothesis, std::string_view reference) const = 0;
  virtual double value(const Counts& total) const = 0;
  virtual bool higher_is_better() const = 0;

  // Whether the metric looks beyond a list's first hypothesis.
  virtual bool oracle() const { return false; }
  // Of the first hypothesis, or, for an oracle, of the one with the fewest errors. The list must not be empty.
  Counts count_list(const std::vector<std::string>& hypotheses, std::string_view reference) const;
};

// By the key `class`: wer, cer, bleu or sequence_error.
std::unique_ptr<TextMetric> make_text_metric(const Options& options);

}  // namespace rtrain
