#include <utility>

#include "data/datasets/classes.h"
#include "data/ordering.h"

// The 1-2-AX working-memory task (O'Reilly and Frank, 2006). Letters come in pairs; the answer is R at the X of an
// A-X if the last digit was 1, at the Y of a B-Y if it was 2, and L everywhere else.
namespace rtrain::datasets {
namespace {

constexpr std::string_view kSymbols = "123ABCXYZ";
constexpr int64_t kShortest = 10;
constexpr int64_t kLongest = 99;

char pick(std::string_view choices, Rng& rng) { return choices[rng.between(0, std::ssize(choices) - 1)]; }

// Groups of a digit and one to four pairs, of which half are A-X or B-Y. The digit 3 only distracts.
std::string draw_symbols(Rng rng) {
  const int64_t length = rng.between(kShortest, kLongest);
  std::string symbols;
  while (std::ssize(symbols) < length) {
    symbols += pick(symbols.empty() ? "12" : "11223", rng);
    for (int64_t pairs = rng.between(1, 4); pairs > 0; --pairs) {
      if (rng.uniform() < 0.5) {
        symbols += rng.uniform() < 0.5 ? "AX" : "BY";
      } else {
        symbols += pick("ABC", rng);
        symbols += pick("XYZ", rng);
      }
    }
  }
  symbols.resize(length);
  return symbols;
}

Array one_hot(const std::string& symbols) {
  std::vector<float> values(symbols.size() * kSymbols.size());
  for (size_t t = 0; t < symbols.size(); ++t) {
    values[t * kSymbols.size() + kSymbols.find(symbols[t])] = 1;
  }
  return Array::of(std::move(values), {std::ssize(symbols), std::ssize(kSymbols)});
}

Array answers(const std::string& symbols) {
  std::vector<int32_t> labels;
  std::string_view target;
  for (size_t t = 0; t < symbols.size(); ++t) {
    if (symbols[t] == '1' || symbols[t] == '2') {
      target = symbols[t] == '1' ? "AX" : "BY";
    }
    labels.push_back(t > 0 && symbols.compare(t - 1, 2, target) == 0 ? 1 : 0);
  }
  return Array::of(std::move(labels));
}

class Task12AxCorpus final : public Corpus {
 public:
  Task12AxCorpus(int64_t size, uint32_t seed) : size_(size), rng_(seed) {}

  Schema schema() const override {
    return {{"data", {.frame_shape = {std::ssize(kSymbols)}}},
            {"classes", Field::labels(make_word_vocabulary({"L", "R"}))}};
  }
  int64_t size() const override { return size_; }
  std::string tag(int64_t index) const override { return fmt::format("seq-{}", index); }
  double sort_key(int64_t index) const override { return double(draw_symbols(rng_.derive(index)).size()); }

  Example get(int64_t index, Rng& /*rng*/) const override {
    const std::string symbols = draw_symbols(rng_.derive(index));
    return {tag(index), {{"data", one_hot(symbols)}, {"classes", answers(symbols)}}};
  }

 private:
  int64_t size_;
  Rng rng_;
};

class Task12Ax final : public Source {
 public:
  Task12Ax(const Options& options, const OrderingOptions& ordering)
      : size_(options.at_least("num_seqs", 1)), ordering_(ordering.deciding_content()), corpus_(generate(1)) {}

  Schema schema() const override { return corpus_->schema(); }

  CorpusPtr corpus(int64_t epoch) override {
    if (ordering_.seed(epoch) != ordering_.seed(epoch_)) {
      epoch_ = epoch;
      corpus_ = generate(epoch);
    }
    return corpus_;
  }

  Indices order(int64_t epoch, Shard worker) override { return ordering_.apply_to_all(*corpus(epoch), epoch, worker); }

 private:
  CorpusPtr generate(int64_t epoch) const { return std::make_shared<Task12AxCorpus>(size_, ordering_.seed(epoch)); }

  int64_t size_;
  Ordering ordering_;
  int64_t epoch_ = 1;
  CorpusPtr corpus_;
};

}  // namespace

SourcePtr make_task_12ax(const Options& options, const OrderingOptions& ordering) {
  return std::make_unique<Task12Ax>(options, ordering);
}

}  // namespace rtrain::datasets
