#include <algorithm>
#include <utility>

#include "base/located.h"
#include "base/notice.h"
#include "data/datasets/classes.h"
#include "data/ordering.h"
#include "data/provenance.h"
#include "formats/byte_store.h"
#include "formats/line_scanner.h"

namespace rtrain::datasets {
namespace {

// The labels of running text, in as few bytes each as the vocabulary allows. A long text stays on disk.
class LabelStream {
 public:
  LabelStream(const std::vector<Path>& files, const Vocabulary& vocab)
      : dtype_(vocab.size() <= 1 << 8    ? DType::uint8
               : vocab.size() <= 1 << 16 ? DType::uint16
                                         : DType::int32),
        store_(files[0], kHeapBytes) {
    for (const Path& file : files) {
      add_file(file, vocab);
    }
    store_.finish();
  }

  int64_t size() const { return std::ssize(store_.view()) / size_of(dtype_); }
  const Provenance& provenance() const { return provenance_; }

  Array slice(int64_t begin, int64_t end) const {
    const Array narrow(dtype_, {end - begin});
    store_.view().copy(static_cast<char*>(narrow.data()), narrow.bytes().size(), begin * size_of(dtype_));
    return narrow.cast(DType::int32);
  }

 private:
  // Every line gets a plain newline, however the file ends it.
  void add_file(const Path& file, const Vocabulary& vocab) {
    const std::optional<FileStamp> stamp = FileStamp::of(file);
    Digest digest;
    int64_t number = 0;
    scan_lines(file, [&](std::string_view written, int64_t /*offset*/) {
      ++number;
      const std::string line = std::string(without_line_end(written)) + '\n';
      const Array labels = Array::of(located([&] { return fmt::format("{}:{}", file, number); },
                                             [&] { return vocab.encode(line, nullptr); }))
                               .cast(dtype_);
      store_.append({static_cast<const char*>(labels.data()), labels.bytes().size()});
      digest.add(line);
    });
    provenance_.add_file(digest.value(), stamp);
  }

  DType dtype_;
  ByteStore store_;
  Provenance provenance_;
};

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
      : vocab_(make_vocabulary(options.at("orth_vocab"))),
        window_(options.at_least("window", 1)),
        step_(tiled ? options.at_least("step", 1, window_) : 1),
        range_(read_range(options)),
        labels_(read_files(options, "corpus_file"), *vocab_),
        offset_(int64_t(range_.first * double(labels_.size()))),
        length_(int64_t(range_.second * double(labels_.size())) - offset_) {
    if (vocab_->draws()) {
      warn_once("no_effect", "{}: sampling and dropout have no effect here, as each line is encoded only once",
                options.where("orth_vocab"));
    }
    const int64_t inputs = length_ - 1;
    if (inputs < (tiled ? 1 : window_)) {
      throw options.error("corpus_file", "has only {} labels in its range, too few for a window", length_);
    }
    const int64_t until_end_is_covered = inputs <= window_ ? 1 : (inputs - window_ - 1) / step_ + 2;
    size_ = std::min(until_end_is_covered, (inputs - 1) / step_ + 1);
  }

  Schema schema() const override { return window_schema(vocab_); }
  int64_t size() const override { return size_; }
  std::string tag(int64_t index) const override { return fmt::format("offset-{}", offset_ + index * step_); }
  double sort_key(int64_t index) const override { return double(frames(index)); }

  Example get(int64_t index, Rng& /*rng*/) const override {
    const int64_t begin = offset_ + index * step_;
    const int64_t count = frames(index);
    const Array labels = labels_.slice(begin, begin + count + 1);
    return {tag(index), {{"data", labels.slice(0, count)}, {"classes", labels.slice(1, count + 1)}}};
  }

  Provenance provenance() const override { return labels_.provenance(); }

 private:
  int64_t frames(int64_t index) const { return std::min(window_, length_ - 1 - index * step_); }

  VocabularyPtr vocab_;
  int64_t window_;
  int64_t step_;
  std::pair<double, double> range_;
  LabelStream labels_;
  // Of the range.
  int64_t offset_;
  int64_t length_;
  int64_t size_ = 0;
};

class RandomWindows final : public Source {
 public:
  RandomWindows(const Options& options, const OrderingOptions& ordering)
      : count_(options.at_least("num_windows", 1)),
        corpus_(std::make_shared<WindowCorpus>(options, false)),
        ordering_(ordering.deciding_content()) {}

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
  return window_schema(read_vocabulary(options.at("orth_vocab")));
}

}  // namespace rtrain::datasets
