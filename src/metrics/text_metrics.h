#pragma once

#include <functional>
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
  // The text that it compares, after `normalize`.
  virtual std::string simplified(std::string_view written) const;
  // As `wer` counts them.
  virtual int64_t count_words(std::string_view reference) const;
  // Of the first hypothesis, or, for an oracle, of the one with the fewest errors. The list must not be empty.
  Counts count_list(const std::vector<std::string>& hypotheses, std::string_view reference) const;
};

class Registry;

struct MetricClass {
  static constexpr std::string_view kName = "metric";
  using Maker = std::function<std::unique_ptr<TextMetric>(const Options& options)>;
  static void add_builtin(Registry& registry);
};

// Builds the class that the options name.
std::unique_ptr<TextMetric> make_text_metric(const Options& options);

// An entry of the top-level option `metrics`.
struct Metric {
  std::string name;
  // The search node and the data key that it compares.
  Setting search;
  Setting target;
  std::shared_ptr<const TextMetric> measure;
};

std::vector<Metric> read_metrics(const Options& root);

}  // namespace rtrain
