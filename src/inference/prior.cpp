#include "inference/prior.h"

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "base/log.h"
#include "inference/inference.h"
#include "ops/transfer.h"
#include "runtime/parameters.h"

namespace rtrain {
namespace {

// A label that the model never gives still needs a finite logarithm.
constexpr double kLeastProbability = 1e-30;

int64_t count_labels(const Network& network, const std::string& node) {
  const Setting reference = Config::parse(to_json(Value::Dict{{"--node", node}}), "command line").root().at("--node");
  const Spec spec = network.spec_of(reference);
  if (spec.kind != Spec::Kind::real || spec.frame_shape.size() != 1) {
    throw InputError("--node {}: expected logits, found {}", node, spec.describe());
  }
  return spec.dim();
}

}  // namespace

std::vector<double> estimate_prior(Experiment& experiment, const CheckpointChoice& checkpoint,
                                   const std::string& dataset, const std::string& node) {
  std::vector<double> prior(count_labels(experiment.network(), node));
  const int64_t epoch = load_for_inference(experiment, checkpoint, experiment.network().plan(false, {node}));

  CrashReporter reporter(experiment, 0);
  const InferenceJob job{{"prior over " + dataset, false, {node}},
                         dataset,
                         experiment.catalog.get(dataset),
                         batching_for_frames(experiment),
                         std::max<int64_t>(epoch, 1)};
  int64_t frames = 0;
  const Coverage coverage = for_each_result(experiment, reporter, job, [&](const BatchResults& done) {
    const at::Tensor& logits = done.results.values.at(node).values;
    const Array sums = to_array(logits.softmax(1, at::kFloat).sum(0, false, at::kDouble));
    if (std::isnan(sums.values<double>()[0])) {
      throw Error("{} gave inf or nan in the batch that starts with '{}'", node, done.batch.tags.front());
    }
    std::ranges::transform(prior, sums.values<double>(), prior.begin(), std::plus{});
    frames += logits.size(0);
    return true;
  });
  coverage.report(experiment, job);
  if (frames == 0) {
    throw InputError("{} has no frames on {}, so there is nothing to average", node, dataset);
  }

  for (double& value : prior) {
    value = std::log(std::clamp(value / double(frames), kLeastProbability, 1.0));
  }
  log::info("averaged {} labels over {} frames of {} sequences", prior.size(), frames,
            coverage.sequences - coverage.dropped);
  return prior;
}

}  // namespace rtrain
