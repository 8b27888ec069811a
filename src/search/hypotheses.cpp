#include "search/hypotheses.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "ops/transfer.h"
#include "search/nodes.h"

namespace rtrain {

namespace {

// In their order. The first has no name.
std::vector<std::pair<std::string, Spec>> outputs_of_search(int64_t classes, const Spec::Search& search) {
  using enum Spec::Kind;
  const Spec scalar{.has_time = false, .nesting = 1};
  std::vector<std::pair<std::string, Spec>> outputs{
      {"", {.kind = integer, .classes = classes, .nesting = 1, .search = search}}, {"score", scalar}};
  if (!search.parts.empty()) {
    outputs.emplace_back("scores", scalar.with_dim(std::ssize(search.parts)));
  }
  for (const std::string& part : search.parts) {
    outputs.emplace_back("scores." + part, scalar);
  }
  if (!search.limit_where.empty()) {
    outputs.emplace_back("cut", Spec{.kind = boolean, .has_time = false, .nesting = 1});
  }
  if (!search.reorders.empty()) {
    outputs.emplace_back("index", Spec{.kind = integer, .has_time = false, .nesting = 1});
  }
  if (search.has_words) {
    outputs.emplace_back("text", Spec{.kind = integer, .nesting = 1});
    outputs.emplace_back("word_ends", Spec{.kind = integer, .nesting = 1});
  }
  if (search.frames != Spec::Search::Frames::none) {
    outputs.emplace_back("frames", Spec{.kind = integer, .frame_shape = {2}, .nesting = 1});
    outputs.emplace_back("confidences", Spec{.nesting = 1});
  }
  return outputs;
}

// The bytes of the texts, and where the words end.
void add_word_outputs(const std::vector<NBestList>& lists, Outputs& outputs) {
  std::vector<int64_t> bytes, ends;
  Lengths text_lengths, word_counts;
  for (const NBestList& list : lists) {
    for (const Hypothesis& hypothesis : list) {
      const std::string text = text_of(hypothesis.words);
      std::ranges::transform(text, std::back_inserter(bytes), [](unsigned char byte) { return byte; });
      std::ranges::transform(hypothesis.words, std::back_inserter(ends), &SpeltWord::end);
      text_lengths.push_back(std::ssize(text));
      word_counts.push_back(std::ssize(hypothesis.words));
    }
  }
  const LayoutPtr layout = outputs[0].layout;
  outputs.push_back({to_device(std::move(bytes), layout->device()), layout->with_lengths(std::move(text_lengths))});
  outputs.push_back({to_device(std::move(ends), layout->device()), layout->with_lengths(std::move(word_counts))});
}

void add_span_outputs(const std::vector<NBestList>& lists, Outputs& outputs) {
  std::vector<int64_t> frames;
  std::vector<float> confidences;
  for (const NBestList& list : lists) {
    for (const Hypothesis& hypothesis : list) {
      for (size_t i = 0; i < hypothesis.labels.size(); ++i) {
        const LabelSpan span = hypothesis.spans.empty() ? LabelSpan() : hypothesis.spans[i];
        frames.insert(frames.end(), {span.begin, span.end});
        confidences.push_back(span.confidence);
      }
    }
  }
  const LayoutPtr layout = outputs[0].layout;
  outputs.push_back({to_tensor(Array::of(std::move(frames), {layout->rows(), 2}), layout->device()), layout});
  outputs.push_back({to_tensor(Array::of(std::move(confidences)), layout->device()), layout});
}

Hypothesis hypothesis_of_path(std::span<const int64_t> path, std::span<const float> log_probs, int64_t blank) {
  Hypothesis hypothesis;
  for (int64_t frame = 0; frame < std::ssize(path); ++frame) {
    hypothesis.score += log_probs[frame];
    if (path[frame] == blank) {
      continue;
    }
    if (frame == 0 || path[frame] != path[frame - 1]) {
      hypothesis.labels.push_back(int32_t(path[frame]));
      hypothesis.spans.push_back({frame, frame, 0});
    }
    // The mean over the label's frames.
    LabelSpan& span = hypothesis.spans.back();
    span.confidence += (std::exp(log_probs[frame]) - span.confidence) / float(++span.end - span.begin);
  }
  return hypothesis;
}

}  // namespace

void declare_search_outputs(NodeBuilder& build, int64_t classes, Spec::Search search) {
  search.vocab_of = build.options().get("vocab_of", "");
  for (const auto& [name, spec] : outputs_of_search(classes, search)) {
    build.output(spec, name);
  }
}

bool frames_are_read(const Context& context) {
  const std::vector<bool>& is_read = context.turn.is_read;
  return is_read.at(is_read.size() - 2) || is_read.back();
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
  if (search.has_words) {
    add_word_outputs(lists, outputs);
  }
  if (search.frames != Spec::Search::Frames::none) {
    add_span_outputs(lists, outputs);
  }
  return outputs;
}

NamedSequences as_results(const std::vector<NBestList>& lists, const Spec::Search& search, const LayoutPtr& sources,
                          const std::string& name) {
  const Outputs outputs = search_outputs(lists, search, sources);
  NamedSequences results;
  for (const auto& [part, spec] : outputs_of_search(0, search)) {
    results.emplace(part.empty() ? name : fmt::format("{}.{}", name, part), outputs[results.size()]);
  }
  return results;
}

void read_spans(const Sequences& frames, const Sequences& confidences, NBestList& hypotheses) {
  const Array bounds = to_array(frames.values), probabilities = to_array(confidences.values);
  const Lengths& offsets = frames.layout->offsets();
  for (size_t i = 0; i < hypotheses.size(); ++i) {
    for (int64_t row = offsets[i]; row < offsets[i + 1]; ++row) {
      hypotheses[i].spans.push_back({bounds.values<int64_t>()[2 * row], bounds.values<int64_t>()[2 * row + 1],
                                     probabilities.values<float>()[row]});
    }
  }
}

void read_words(const Sequences& text, const Sequences& word_ends, NBestList& hypotheses) {
  const LabelSequences bytes = read_labels(text), ends = read_labels(word_ends);
  for (size_t i = 0; i < hypotheses.size(); ++i) {
    auto next = bytes[i].begin();
    for (const int32_t end : ends[i]) {
      const auto space = std::find(next, bytes[i].end(), ' ');
      hypotheses[i].words.push_back({std::string(next, space), end});
      next = space == bytes[i].end() ? space : space + 1;
    }
  }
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

  NBestList all;
  for (size_t i = 0; i < labels.size(); ++i) {
    const auto own = parts.values<float>().subspan(i * width, width);
    all.push_back({scores.values<float>()[i],
                   std::move(labels[i]),
                   {own.begin(), own.end()},
                   cuts.values<int64_t>()[i] != 0,
                   indices.values<int64_t>()[i]});
  }
  if (values.contains(name + ".word_ends")) {
    read_words(values.at(name + ".text"), values.at(name + ".word_ends"), all);
  }
  if (values.contains(name + ".frames") && values.contains(name + ".confidences")) {
    read_spans(values.at(name + ".frames"), values.at(name + ".confidences"), all);
  }

  const Layout::Nesting& nesting = search.layout->nesting();
  std::vector<NBestList> lists(nesting.outer->size());
  for (size_t i = 0; i < all.size(); ++i) {
    lists[nesting.owners[i]].push_back(std::move(all[i]));
  }
  return lists;
}

NBestList hypotheses_of_paths(const Sequences& paths, const at::Tensor& log_probs, int64_t blank) {
  const Array labels = to_array(paths.values), scores = to_array(log_probs);
  NBestList hypotheses;
  for (int64_t i = 0; i < paths.layout->size(); ++i) {
    const int64_t first = paths.layout->offsets()[i], count = paths.layout->lengths()[i];
    hypotheses.push_back(hypothesis_of_path(labels.values<int64_t>().subspan(first, count),
                                            scores.values<float>().subspan(first, count), blank));
  }
  return hypotheses;
}

std::string text_of(const std::vector<SpeltWord>& words) {
  std::string text;
  for (const SpeltWord& word : words) {
    text.append(text.empty() ? "" : " ").append(word.text);
  }
  return text;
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
