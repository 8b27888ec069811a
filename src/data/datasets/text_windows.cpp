#include <algorithm>
#include <utility>

#include "base/located.h"
#include "data/datasets/classes.h"
#include "data/ordering.h"
#include "formats/text_file.h"

namespace rtrain::datasets {
namespace {

// Every line gets a plain newline, however the file ends it.
Array encode_files(const std::vector<Path>& paths, const Vocabulary& vocab) {
  std::vector<int32_t> labels;
  for (const Path& path : paths) {
    const LineFile file(path);
    for (int64_t line = 0; line < file.size(); ++line) {
      const std::vector<int32_t> ids = located([&] { return fmt::format("{}:{}", path, line + 1); },
                                               [&] { return vocab.encode(std::string(file[line]) + '\n', nullptr); });
      labels.insert(labels.end(), ids.begin(), ids.end());
    }
  }
  return Array::of(std::move(labels));
}

std::pair<double, double> read_range(const Options& options) {
  const auto ends = options.maybe<std::vector<double>>("range").value_or(std::vector{0.0, 1.0});
  if (ends.size() != 2 || !(0 <= ends[0] && ends[0] < ends[1] && ends[1] <= 1)) {
    throw options.error("range", "needs two rising fractions from 0 to 1, such as [0, 0.9]");
  }
  return {ends[0], ends[1]};
}

Schema window_schema(const VocabularyPtr& vocab) {
  return {{"data", Field::labels(vocab)}, {"classes", Field::labels(vocab)}};
}

// The windows of a text at every `step` labels. With `tiled`, the last may be shorter, so that no label is left out.
class WindowCorpus final : public Corpus {
 public:
  WindowCorpus(const Options& options, bool tiled)
      : vocab_(make_vocabulary(options.child("orth_vocab"))),
        window_(options.at_least("window", 1)),
        step_(tiled ? options.at_least("step", 1, window_) : 1) {
    const auto [low, high] = read_range(options);
    const Array whole = encode_files(read_files(options, "corpus_file"), *vocab_);
    offset_ = int64_t(low * double(whole.length()));
    labels_ = whole.slice(offset_, int64_t(high * double(whole.length())));

    const int64_t inputs = labels_.length() - 1;
    if (inputs < (tiled ? 1 : window_)) {
      throw options.error("corpus_file", "has only {} labels in its range, too few for a window", labels_.length());
    }
    const int64_t until_end_is_covered = inputs <= window_ ? 1 : (inputs - window_ - 1) / step_ + 2;
    size_ = std::min(until_end_is_covered, (inputs - 1) / step_ + 1);
  }

  Schema schema() const override { return window_schema(vocab_); }
  int64_t size() const override { return size_; }
  std::string tag(int64_t index) const override { return fmt::format("offset-{}", offset_ + index * step_); }
  double sort_key(int64_t index) const override { return double(frames(index)); }

  Example get(int64_t index, Rng& /*rng*/) const override {
    const int64_t begin = index * step_;
    const int64_t end = begin + frames(index);
    return {tag(index), {{"data", labels_.slice(begin, end)}, {"classes", labels_.slice(begin + 1, end + 1)}}};
  }

 private:
  int64_t frames(int64_t index) const { return std::min(window_, labels_.length() - 1 - index * step_); }

  VocabularyPtr vocab_;
  int64_t window_;
  int64_t step_;
  int64_t offset_ = 0;
  Array labels_;
  int64_t size_ = 0;
};

class RandomWindows final : public Source {
 public:
  RandomWindows(const Options& options, const OrderingOptions& ordering)
      : count_(options.at_least("num_windows", 1)),
        corpus_(std::make_shared<WindowCorpus>(options, false)),
        ordering_(ordering) {}

  Schema schema() const override { return corpus_->schema(); }
  CorpusPtr corpus(int64_t /*epoch*/) override { return corpus_; }

  Indices order(int64_t epoch, Shard worker) override {
    Rng rng = Rng(ordering_.seed(epoch)).derive("windows");
    Indices drawn(count_);
    std::ranges::generate(drawn, [&] { return rng.between(0, corpus_->size() - 1); });
    return ordering_.apply(std::move(drawn), *corpus_, epoch, worker);
  }

 private:
  int64_t count_;
  CorpusPtr corpus_;
  Ordering ordering_;
};

}  // namespace

SourcePtr make_text_windows(const Options& options, const OrderingOptions& ordering) {
  if (!options.find("num_windows")) {
    return make_ordered(std::make_shared<WindowCorpus>(options, true), ordering.unsorted_by_default());
  }
  if (options.find("step")) {
    throw options.error("step", "tiles the text, but num_windows draws random offsets; keep one of them");
  }
  return std::make_unique<RandomWindows>(options, ordering.unsorted_by_default());
}

std::optional<Schema> describe_text_windows(const Options& options) {
  return window_schema(read_vocabulary(options.child("orth_vocab")));
}

}  // namespace rtrain::datasets
