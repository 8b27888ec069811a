#include "inference/data_check.h"

#include <ATen/Parallel.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>

#include "base/text.h"
#include "formats/output_file.h"
#include "ops/ctc.h"
#include "ops/transfer.h"
#include "runtime/progress.h"

namespace rtrain {
namespace {

Batch batch_of_one(const Example& example) {
  Batch batch{.tags = {example.tag}, .corpus_indices = {0}, .columns = {}};
  for (const auto& [key, values] : example.data) {
    batch.columns[key] = {values, {values.length()}};
  }
  return batch;
}

// Finds the sequences that are too short for a loss, by running it. Few have to be run: a sequence fits if one fitted
// whose inputs were no longer and whose targets no shorter.
class LengthCheck {
 public:
  LengthCheck(const Model& model, const Schema& schema) : model_(model), plan_(model.network().plan(true, {})) {
    const auto is_there = [&](const std::string& key) { return schema.contains(key); };
    applies_ = std::ranges::any_of(model.network().losses(), &LossInfo::needs_frames_for_labels) &&
               std::ranges::all_of(plan_.data_keys(), is_there);
  }

  // What the losses have to say of it. A failure is thrown.
  std::vector<Context::Notice> notices_of(const Batch& sequence) {
    const Lengths demands = applies_ ? demands_of(sequence) : Lengths();
    const auto is_covered_by = [](const Lengths& easy, const Lengths& hard) {
      return std::ranges::equal(easy, hard, std::less_equal());
    };
    if (!applies_ ||
        std::ranges::any_of(fitting_, [&](const Lengths& known) { return is_covered_by(demands, known); })) {
      return {};
    }
    std::vector<Context::Notice> notices = run(sequence);
    if (notices.empty()) {
      std::erase_if(fitting_, [&](const Lengths& known) { return is_covered_by(known, demands); });
      fitting_.push_back(demands);
    }
    return notices;
  }

 private:
  // Numbers that make a sequence harder to fit as they grow. Labels may be inputs too, so with only labels each
  // combination of lengths is run.
  Lengths demands_of(const Batch& sequence) const {
    const bool has_frames =
        std::ranges::any_of(plan_.data_keys(), [&](const auto& key) { return !model_.specs().at(key).classes; });
    Lengths demands;
    for (const std::string& key : plan_.data_keys()) {
      const Array& values = sequence.columns.at(key).values;
      if (model_.specs().at(key).classes) {
        demands.insert(demands.end(),
                       {values.length(), ops::ctc_frames_needed(values.cast(DType::int64).values<int64_t>())});
      }
      if (!model_.specs().at(key).classes || !has_frames) {
        demands.push_back(-values.length());
      }
    }
    return demands;
  }

  std::vector<Context::Notice> run(const Batch& sequence) const {
    const at::NoGradGuard no_gradients;
    std::vector<Context::Notice> notices;
    const auto work = [&](const Batch& batch, Context& context) {
      model_.run(plan_, batch, context);
      notices = context.notices;
      for (const auto& [numbers, make] : context.late_notices) {
        const Array read = to_array(numbers).cast(DType::float64);
        std::ranges::move(make({read.values<double>().begin(), read.values<double>().end()}),
                          std::back_inserter(notices));
      }
    };
    if (const std::optional<Failure> failure = model_.attempt_in_parts(sequence, {}, false, work)) {
      throw InputError("{}: {}", failure->node, failure->message);
    }
    return notices;
  }

  const Model& model_;
  Plan plan_;
  bool applies_;
  // The hardest that fitted.
  std::vector<Lengths> fitting_;
};

class DatasetCheck {
 public:
  DatasetCheck(const Model& model, Dataset& dataset, std::string name, OutputFile& out)
      : name_(std::move(name)),
        schema_(dataset.schema()),
        specs_(specs_of(schema_)),
        corpus_(dataset.open(1, {}).corpus),
        lengths_(model, schema_),
        out_(out) {}

  // Gives the number of broken sequences.
  int64_t run() {
    Progress progress("checking " + name_, true);
    const int64_t at_once = int64_t{4} * at::get_num_threads();
    for (int64_t first = 0; first < corpus_->size(); first += at_once) {
      std::vector<Reading> readings(std::min(at_once, corpus_->size() - first));
      at::parallel_for(0, std::ssize(readings), 1, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          readings[i] = read(first + i);
        }
      });
      for (int64_t index = first; const Reading& reading : readings) {
        judge(corpus_->tag(index++), reading);
      }
      progress.show(double(first) / double(corpus_->size()), "");
    }
    out_.write(fmt::format("{}: read {} sequences: {} broken, {} too short, {} mostly unknown\n", name_,
                           corpus_->size(), broken_, too_short_, unknown_));
    return broken_;
  }

 private:
  struct Reading {
    Batch sequence;
    std::string problem;
  };

  Reading read(int64_t index) const {
    try {
      Rng rng = Rng(0).derive(index);
      const Batch sequence = batch_of_one(corpus_->get(index, rng));
      for (const auto& [key, spec] : specs_) {
        if (const std::optional<std::string> problem = find_invalid_label(sequence, key, spec)) {
          return {{}, *problem};
        }
        const Array& values = sequence.columns.at(key).values;
        if (spec.kind == Spec::Kind::real && !to_tensor(values).isfinite().all().item<bool>()) {
          return {{}, fmt::format("the key '{}' holds inf or nan", key)};
        }
      }
      return {sequence, ""};
    } catch (const Error& error) {
      return {{}, error.what()};
    }
  }

  void judge(const std::string& tag, const Reading& reading) {
    const auto list = [&](int64_t& count, std::string_view text) {
      ++count;
      out_.write(fmt::format("{}: sequence '{}': {}\n", name_, excerpt(tag, 200), text));
      out_.flush();
    };
    if (!reading.problem.empty()) {
      list(broken_, "broken: " + reading.problem);
      return;
    }
    if (const std::optional<std::string> problem = find_unknown_labels(reading.sequence)) {
      list(unknown_, *problem);
    }
    try {
      if (const std::vector<Context::Notice> notices = lengths_.notices_of(reading.sequence); !notices.empty()) {
        list(too_short_, notices[0].message);
      }
    } catch (const InputError& error) {
      list(broken_, fmt::format("broken: {}", error.what()));
    }
  }

  std::optional<std::string> find_unknown_labels(const Batch& sequence) const {
    for (const auto& [key, field] : schema_) {
      if (field.vocab && field.vocab->unknown_id()) {
        const Array all = sequence.columns.at(key).values.cast(DType::int32);
        const std::span<const int32_t> labels = field.vocab->without_affixes(all.values<int32_t>());
        if (const int64_t unknown = std::ranges::count(labels, *field.vocab->unknown_id());
            2 * unknown > std::ssize(labels)) {
          return fmt::format("mostly unknown: {} of the {} labels of '{}'", unknown, labels.size(), key);
        }
      }
    }
    return std::nullopt;
  }

  std::string name_;
  Schema schema_;
  Specs specs_;
  CorpusPtr corpus_;
  LengthCheck lengths_;
  OutputFile& out_;
  int64_t broken_ = 0, too_short_ = 0, unknown_ = 0;
};

}  // namespace

void check_all_sequences(Experiment& experiment) {
  Model& model = experiment.model();
  // Lengths do not depend on the weights.
  if (std::ranges::any_of(model.network().losses(), &LossInfo::needs_frames_for_labels)) {
    model.network().place(model.device().get(), model.device().compute_type(), Network::Use::inference);
    model.network().initialize_missing(experiment.seed);
  }
  OutputFile out("");
  out.write("\n");
  int64_t broken = 0;
  for (const std::string& name : experiment.catalog.names()) {
    broken += DatasetCheck(model, experiment.catalog.get(name), name, out).run();
  }
  out.commit();
  if (broken > 0) {
    throw InputError("{} sequences are broken", broken);
  }
}

}  // namespace rtrain
