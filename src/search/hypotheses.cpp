#include "search/hypotheses.h"

#include <algorithm>
#include <cmath>

#include "ops/transfer.h"
#include "search/nodes.h"

namespace rtrain {

void declare_search_outputs(NodeBuilder& build, int64_t classes, Spec::Search search) {
  search.vocab_of = build.options().get("vocab_of", "");
  build.output({.kind = Spec::Kind::integer, .classes = classes, .nesting = 1, .search = search});
  const Spec scalar{.has_time = false, .nesting = 1};
  build.output(scalar, "score");
  if (!search.parts.empty()) {
    build.output(scalar.with_dim(std::ssize(search.parts)), "scores");
  }
  for (const std::string& part : search.parts) {
    build.output(scalar, "scores." + part);
  }
  if (!search.limit_where.empty()) {
    build.output({.kind = Spec::Kind::boolean, .has_time = false, .nesting = 1}, "cut");
  }
  if (!search.reorders.empty()) {
    build.output({.kind = Spec::Kind::integer, .has_time = false, .nesting = 1}, "index");
  }
}

void note_length_limit(Spec::Search& search, const Options& options) {
  search.limit_where = options.where("max_seq_len");
  search.limit_is_default = !options.find("max_seq_len");
}

Outputs search_outputs(const std::vector<NBestList>& lists, const Spec::Search& search, const LayoutPtr& sources) {
  const size_t parts = search.parts.size();
  Lengths lengths;
  std::vector<int64_t> owners;
  std::vector<int64_t> labels;
  std::vector<float> scores;
  std::vector<float> part_scores;
  std::vector<int64_t> cuts;
  std::vector<int64_t> indices;
  for (int64_t source = 0; source < std::ssize(lists); ++source) {
    for (const Hypothesis& hypothesis : lists[source]) {
      owners.push_back(source);
      lengths.push_back(std::ssize(hypothesis.labels));
      labels.insert(labels.end(), hypothesis.labels.begin(), hypothesis.labels.end());
      scores.push_back(float(hypothesis.score));
      part_scores.insert(part_scores.end(), hypothesis.parts.begin(), hypothesis.parts.end());
      cuts.push_back(hypothesis.cut ? 1 : 0);
      indices.push_back(hypothesis.index);
    }
  }

  const at::Device device = sources->device();
  const LayoutPtr layout = Layout::make(std::move(lengths), device, {sources, std::move(owners)});
  const LayoutPtr scalars = layout->without_time();
  Outputs outputs = {{to_device(std::move(labels), device), layout},
                     {to_tensor(Array::of(std::move(scores)), device), scalars}};
  if (parts > 0) {
    const at::Tensor table = to_tensor(Array::of(std::move(part_scores), {layout->size(), int64_t(parts)}), device);
    outputs.push_back({table, scalars});
    for (const at::Tensor& column : table.unbind(1)) {
      outputs.push_back({column.contiguous(), scalars});
    }
  }
  if (!search.limit_where.empty()) {
    outputs.push_back({to_device(std::move(cuts), device).to(at::kBool), scalars});
  }
  if (!search.reorders.empty()) {
    outputs.push_back({to_device(std::move(indices), device), scalars});
  }
  return outputs;
}

LabelSequences read_labels(const Sequences& labels) {
  const Array array = to_array(labels.values);
  const auto first = array.values<int64_t>().begin();
  const Lengths& offsets = labels.layout->offsets();
  LabelSequences result(labels.layout->size());
  for (size_t i = 0; i < result.size(); ++i) {
    result[i].assign(first + offsets[i], first + offsets[i + 1]);
  }
  return result;
}

std::vector<NBestList> read_hypotheses(const NamedSequences& values, const std::string& name) {
  const Sequences& search = values.at(name);
  LabelSequences labels = read_labels(search);
  const Array scores = to_array(values.at(name + ".score").values);
  const auto found = values.find(name + ".scores");
  const Array parts =
      found != values.end() ? to_array(found->second.values) : Array(DType::float32, {search.layout->size(), 0});
  const int64_t width = parts.shape().back();
  const auto whole_numbers = [&](const std::string& output) {
    const auto entry = values.find(name + output);
    return entry != values.end() ? to_array(entry->second.values).cast(DType::int64)
                                 : Array::of(std::vector<int64_t>(labels.size()));
  };
  const Array cuts = whole_numbers(".cut"), indices = whole_numbers(".index");

  const Layout::Nesting& nesting = search.layout->nesting();
  std::vector<NBestList> lists(nesting.outer->size());
  for (size_t i = 0; i < labels.size(); ++i) {
    const auto own = parts.values<float>().subspan(i * width, width);
    lists[nesting.owners[i]].push_back({scores.values<float>()[i],
                                        std::move(labels[i]),
                                        {own.begin(), own.end()},
                                        cuts.values<int64_t>()[i] != 0,
                                        indices.values<int64_t>()[i]});
  }
  return lists;
}

double weighted_sum(std::span<const double> parts, std::span<const double> weights) {
  double sum = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    sum += weights[i] == 0 ? 0 : weights[i] * parts[i];
  }
  return sum;
}

void sort_by_score(NBestList& list) {
  const auto ranks_before = [](double a, double b) { return a > b || (std::isnan(b) && !std::isnan(a)); };
  std::ranges::stable_sort(list, ranks_before, &Hypothesis::score);
}

}  // namespace rtrain
