#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "base/log.h"
#include "cli/search_commands.h"
#include "formats/output_file.h"
#include "inference/inference.h"
#include "ops/transfer.h"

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

void estimate_prior(const ConfigSource& source, const PriorRequest& request) {
  Experiment experiment(source, request.dataset);
  std::vector<double> prior(count_labels(experiment.network(), request.node));
  const int64_t epoch =
      experiment.load_for_inference(request.checkpoint, experiment.network().plan(false, {request.node}));
  OutputFile output(request.output);

  CrashReporter reporter(experiment, 0);
  const InferenceJob job{{"prior over " + request.dataset, false, {request.node}},
                         request.dataset,
                         experiment.catalog().get(request.dataset),
                         experiment.settings().evaluation_batching,
                         std::max<int64_t>(epoch, 1)};
  int64_t frames = 0;
  for_each_result(experiment, reporter, job, [&](const Batch& batch, const Results& results) {
    const at::Tensor& logits = results.values.at(request.node).values;
    const Array sums = to_array(logits.softmax(1, at::kFloat).sum(0, false, at::kDouble));
    if (std::isnan(sums.values<double>()[0])) {
      throw Error("{} gave inf or nan in the batch that starts with '{}'", request.node, batch.tags.front());
    }
    std::ranges::transform(prior, sums.values<double>(), prior.begin(), std::plus{});
    frames += logits.size(0);
    return true;
  });
  if (frames == 0) {
    throw InputError("{} has no frames on {}, so there is nothing to average", request.node, request.dataset);
  }

  for (double& value : prior) {
    value = std::log(std::clamp(value / double(frames), kLeastProbability, 1.0));
  }
  const bool as_json = request.output.extension() == ".json";
  output.write(as_json ? to_json(Value::list_of(prior)) + "\n" : fmt::format("{:.8g}\n", fmt::join(prior, "\n")));
  output.commit();
  log::info("averaged {} labels over {} frames", prior.size(), frames);
}

}  // namespace rtrain
