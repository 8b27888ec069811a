#include <cmath>
#include <functional>

#include "base/json.h"
#include "base/located.h"
#include "base/text.h"
#include "formats/text_file.h"
#include "ops/transfer.h"
#include "search/arpa.h"
#include "search/nodes.h"
#include "search/scorer.h"

// Scores that depend on the label alone: a prior, and a reward for length.
namespace rtrain {
namespace {

bool is_log_probability(double value) { return std::isfinite(value) && value <= 0; }

std::vector<float> read_prior_lines(const Path& file) {
  const LineFile lines(file);
  std::vector<float> prior;
  for (int64_t line = 0; line < lines.size(); ++line) {
    for (const std::string_view word : split_words(lines[line])) {
      const std::optional<double> value = parse_score(word);
      if (!value || !is_log_probability(float(*value))) {
        throw InputError("{}:{}: expected a log-probability (finite, at most 0), found '{}'", file, line + 1,
                         excerpt(word));
      }
      prior.push_back(float(*value));
    }
  }
  return prior;
}

std::vector<float> read_prior_json(const Path& file) {
  const std::string text = read_text(file);
  std::vector<float> prior;
  const auto where = [&] { return file; };
  located(where, [&] {
    const Value list = parse_json(text);
    for (const Value& item : list.as_list()) {
      prior.push_back(float(item.as_number()));
      if (!is_log_probability(prior.back())) {
        throw InputError("expected a log-probability (finite, at most 0) for label {}, found {}", prior.size() - 1,
                         prior.back());
      }
    }
  });
  return prior;
}

// The file may have `spare` more values than there are labels.
std::vector<float> read_prior(const Path& file, int64_t labels, int64_t spare) {
  std::vector<float> prior = file.extension() == ".json" ? read_prior_json(file) : read_prior_lines(file);
  if (std::ssize(prior) < labels || std::ssize(prior) > labels + spare) {
    throw InputError("{}: there are {} values, but {} labels; `rtrain prior` writes one for each", file, prior.size(),
                     labels);
  }
  return prior;
}

// A tensor [1, labels] that is made on first use, since the file of a prior is written only after training.
class LazyRow {
 public:
  explicit LazyRow(std::function<std::vector<float>()> make) : make_(std::move(make)) {}

  at::Tensor on(at::Device device) const {
    if (!row_.defined() || row_.device() != device) {
      row_ = to_tensor(Array::of(make_()), device).unsqueeze(0);
    }
    return row_;
  }

 private:
  std::function<std::vector<float>()> make_;
  mutable at::Tensor row_;
};

// Gives each label a fixed score, and the end 0.
class LabelScorer final : public Scorer {
 public:
  LabelScorer(const Alphabet& alphabet, const std::function<std::vector<float>()>& make)
      : row_([make, size = alphabet.size, end = alphabet.end] {
          std::vector<float> scores = make();
          scores.resize(size);
          if (end) {
            scores[*end] = 0;
          }
          return scores;
        }) {}

  std::unique_ptr<Scoring> start(const Sources& sources, Context&) const override {
    return std::make_unique<ConstantScoring>(row_.on(sources.device));
  }

 private:
  class ConstantScoring final : public Scoring {
   public:
    explicit ConstantScoring(at::Tensor row) : row_(std::move(row)) {}
    LabelScores scores(const std::vector<int64_t>& hypotheses) override {
      return {row_.expand({std::ssize(hypotheses), -1})};
    }
    void extend(const Extensions&) override {}
    void append(const LabelSequences&) override {}

   private:
    at::Tensor row_;
  };

  LazyRow row_;
};

// Divides each frame's probabilities by a power of the prior, as is usual for CTC with a language model.
class SubtractPrior final : public FrameNode {
 public:
  SubtractPrior(const Options& options, NodeBuilder& build)
      : SubtractPrior(options, build, build.dense_input("from")) {}

  at::Tensor apply(const at::Tensor& frames, Context&) const override {
    return frames.sub(prior_.on(frames.device()), scale_).to(frames.scalar_type());
  }

 private:
  SubtractPrior(const Options& options, NodeBuilder& build, const Spec& logits)
      : scale_(options.get("scale", 1.0)),
        prior_([file = options.path("file"), labels = logits.dim()] { return read_prior(file, labels, 0); }) {
    build.output(logits);
  }

  double scale_;
  LazyRow prior_;
};

}  // namespace

std::unique_ptr<Scorer> make_prior_scorer(const Options& options, NodeBuilder&, const Alphabet& alphabet) {
  // One more value is that of a blank or an end label.
  return std::make_unique<LabelScorer>(
      alphabet, [file = options.path("file"), labels = alphabet.labels()] { return read_prior(file, labels, 1); });
}

std::unique_ptr<Scorer> make_length_scorer(const Options&, NodeBuilder&, const Alphabet& alphabet) {
  return std::make_unique<LabelScorer>(alphabet, [size = alphabet.size] { return std::vector<float>(size, 1); });
}

void register_prior_classes(Registry& registry) {
  registry.add<NodeClass>("subtract_prior", maker_of<SubtractPrior>());
}

}  // namespace rtrain
