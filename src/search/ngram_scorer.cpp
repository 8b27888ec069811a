#include "base/notice.h"
#include "base/text.h"
#include "ops/ngram_table.h"
#include "search/arpa.h"
#include "search/scorer.h"

namespace rtrain {
namespace {

// An n-gram model whose words are the labels of a search.
struct LabelModel {
  ArpaModel arpa;
  // Each label's word.
  std::vector<int32_t> words;
};

class NgramScoring final : public Scoring {
 public:
  NgramScoring(const LabelModel& model, ops::NgramTable& table, const Scorer::Sources& sources)
      : model_(model), table_(table), device_(sources.device), histories_(sources.count, {*model.arpa.find("<s>")}) {}

  LabelScores scores(const std::vector<int64_t>& hypotheses) override {
    std::vector<kernels::NgramContext> contexts;
    for (const int64_t hypothesis : hypotheses) {
      model_.arpa.append_contexts(histories_[hypothesis], contexts);
    }
    return {table_.scores(contexts, std::ssize(hypotheses), device_)};
  }

  void extend(const Extensions& next) override {
    std::vector<std::vector<int32_t>> histories;
    histories.reserve(next.size());
    for (int64_t i = 0; i < next.size(); ++i) {
      histories.push_back(histories_[next.parents[i]]);
      if (next.labels[i] != Extensions::kNoLabel) {
        add_to_history(histories.back(), next.labels[i]);
      }
    }
    histories_ = std::move(histories);
  }

  void append(const LabelSequences& labels) override {
    for (size_t i = 0; i < labels.size(); ++i) {
      for (const int32_t label : labels[i]) {
        add_to_history(histories_[i], label);
      }
    }
  }

 private:
  void add_to_history(std::vector<int32_t>& history, int64_t label) const {
    history.push_back(model_.words.at(label));
    if (std::ssize(history) >= model_.arpa.order()) {
      history.erase(history.begin());
    }
  }

  const LabelModel& model_;
  ops::NgramTable& table_;
  at::Device device_;
  // For each hypothesis, as many of its last words as the model can use.
  std::vector<std::vector<int32_t>> histories_;
};

class NgramScorer final : public Scorer {
 public:
  NgramScorer(const Options& options, const Alphabet& alphabet)
      : file_(options.path("file")), space_(options.get("space", "<space>")), alphabet_(alphabet) {
    if (!alphabet.vocabulary) {
      throw options.error("class", "an n-gram model needs the labels' names; give the search the option vocab_of");
    }
  }

  std::unique_ptr<Scoring> start(const Sources& sources, Context&) const override {
    if (!model_) {
      model_ = load();
      table_.emplace(model_->arpa.levels(), model_->words);
    }
    return std::make_unique<NgramScoring>(*model_, *table_, sources);
  }

 private:
  std::string word_of(int64_t label) const {
    if (label == alphabet_.end) {
      return "</s>";
    }
    const std::string name = label < alphabet_.vocabulary->classes ? alphabet_.vocabulary->label_name(label) : "<unk>";
    return name == " " ? space_ : name;
  }

  LabelModel load() const {
    LabelModel model{ArpaModel(file_), {}};
    std::vector<std::string> missing;
    for (int64_t label = 0; label < alphabet_.size; ++label) {
      const std::optional<int32_t> word = model.arpa.find(word_of(label));
      model.words.push_back(word ? *word : *model.arpa.find("<unk>"));
      if (!word || (word_of(label) == "<unk>" && !model.arpa.lists_unknown())) {
        missing.push_back(word_of(label));
      }
    }
    if (!missing.empty()) {
      warn_once("missing_ngrams", "{} lacks {} of the {} labels, such as '{}'; they score as {}", file_, missing.size(),
                alphabet_.labels(), excerpt(missing.back()),
                model.arpa.lists_unknown() ? "<unk>" : "10^-99, because it has no <unk>");
    }
    return model;
  }

  Path file_;
  std::string space_;
  Alphabet alphabet_;
  // Read on first use: training neither waits for the file nor needs it to exist.
  mutable std::optional<LabelModel> model_;
  mutable std::optional<ops::NgramTable> table_;
};

}  // namespace

std::unique_ptr<Scorer> make_ngram_scorer(const Options& options, NodeBuilder&, const Alphabet& alphabet) {
  return std::make_unique<NgramScorer>(options, alphabet);
}

}  // namespace rtrain
