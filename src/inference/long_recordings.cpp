#include "inference/long_recordings.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "data/input_recordings.h"
#include "inference/stitching.h"
#include "runtime/progress.h"

namespace rtrain {
namespace {

constexpr int64_t kDefaultWindowSeconds = 30;
// Far more than anybody speaks.
constexpr int64_t kMostLabelsPerSecond = 60;

class SomeSequences final : public Dataset {
 public:
  SomeSequences(CorpusPtr corpus, Indices indices) : epoch_{std::move(corpus), std::move(indices)} {}

  Schema schema() const override { return epoch_.corpus->schema(); }
  Epoch open(int64_t /*epoch*/, Shard /*shard*/) override { return epoch_; }

 private:
  Epoch epoch_;
};

class WindowedPass {
 public:
  WindowedPass(const Experiment& experiment, CrashReporter& reporter, Activity activity, const TimedOutput& output,
               int64_t seconds)
      : experiment_(experiment),
        reporter_(reporter),
        activity_(std::move(activity)),
        output_(output),
        seconds_(seconds) {
    std::ranges::copy(output.further_values(), std::back_inserter(activity_.values));
    plan_ = experiment.network().plan(false, activity_.values);
  }

  void run(const InputRecordings& recordings, int64_t index,
           const std::function<bool(const BatchResults&)>& visit) const {
    experiment_.require_keys(plan_, recordings.schema(), "--input");
    const std::vector<int32_t> target = output_.target_key() ? recordings.labels(index) : std::vector<int32_t>();
    Progress progress(recordings.tag(index), true);
    Stitching stitching(output_);
    FrameTimes times;
    for (int64_t rate = 1;;) {
      const int64_t first_sample = stitching.next_frame() * times.step;
      const double start = double(first_sample) / double(rate);
      const Example part = recordings.read_part(index, {start, double(seconds_)});
      const Array& samples = part.data.at("data");
      rate = part.sample_rates.at("data");
      // A file that is cut off ends before its header says.
      const bool is_last =
          start + double(seconds_) >= recordings.seconds(index) || samples.length() < (seconds_ - 1) * rate;

      Batch batch{.tags = {part.tag}, .corpus_indices = {index}, .columns = {{"data", {samples, {samples.length()}}}}};
      const std::span<const int32_t> rest =
          std::span(target).subspan(output_.target_key() ? stitching.next_label() : 0);
      const int64_t offered = std::min(std::ssize(rest), kMostLabelsPerSecond * seconds_);
      if (output_.target_key()) {
        batch.columns["classes"] = {Array::of(std::vector(rest.begin(), rest.begin() + offered)), {offered}};
      }
      const Results results = run_window(batch, is_last);
      const Layout& frames = output_.frames(results);
      times = frames.times();
      const int64_t total_frames = stitching.next_frame() + frames.rows();
      if (!is_last && frames.rows() < 10) {
        throw InputError("--window {} leaves the model only {} frames; make it longer", seconds_, frames.rows());
      }
      // A model may fill its input up.
      stitching.add(output_.read(results)[0],
                    is_last ? frames.rows() : std::min(frames.rows(), samples.length() / times.step), is_last);
      progress.show(start / recordings.seconds(index), "");
      if (is_last) {
        // Only the length of the samples is still needed.
        batch.columns = {{"data", {samples.slice(0, 0), {first_sample + samples.length()}}}};
        batch.sample_rates = {rate};
        const Hypothesis whole = checked(stitching.whole(), target, batch.tags[0]);
        const int64_t length = std::max(total_frames, whole.spans.empty() ? 0 : whole.spans.back().end);
        visit({recordings, batch, output_.as_results(whole, Layout::make({length}, at::kCPU, {}, times))});
        return;
      }
    }
  }

 private:
  Results run_window(const Batch& batch, bool is_last) const {
    const at::NoGradGuard no_gradients;
    const Pass pass{.epoch = 1, .key = experiment_.rng("inference").next()};
    reporter_.note_batch(activity_, batch, pass);
    Results results;
    const auto work = [&](const Batch& window, Context& context) {
      context.recording_goes_on = !is_last && output_.target_key();
      results = experiment_.model().run(plan_, window, context);
      experiment_.model().device().synchronize();
    };
    if (const std::optional<Failure> failure = experiment_.model().attempt_in_parts(batch, pass, false, work)) {
      reporter_.fail(*failure, activity_, batch, pass);
    }
    return results;
  }

  Hypothesis checked(const Hypothesis& whole, const std::vector<int32_t>& target, const std::string& tag) const {
    if (whole.cut) {
      log::warning("sequence '{}': max_seq_len cut the hypothesis of a window before its end", tag);
    }
    if (!output_.target_key() || whole.labels == target) {
      return whole;
    }
    log::warning("sequence '{}': only {} of its {} labels fit into its frames, so it gets only blanks", tag,
                 whole.labels.size(), target.size());
    return {};
  }

  const Experiment& experiment_;
  CrashReporter& reporter_;
  Activity activity_;
  const TimedOutput& output_;
  int64_t seconds_;
  Plan plan_;
};

}  // namespace

void forward_recordings(const Experiment& experiment, CrashReporter& reporter, const Activity& activity,
                        const std::vector<std::string>& inputs, std::optional<int64_t> window_seconds,
                        const std::function<bool(const BatchResults&)>& visit) {
  const auto recordings = std::make_shared<const InputRecordings>(inputs, experiment.schema());
  const std::optional<TimedOutput> output = TimedOutput::find(experiment);
  if (window_seconds > 0 && !output) {
    throw InputError("--window needs one output that knows its times: a CTC or transducer search, or an alignment");
  }
  const int64_t window = output ? window_seconds.value_or(kDefaultWindowSeconds) : 0;
  const auto is_long = [&](int64_t index) { return window > 0 && recordings->seconds(index) > double(window); };
  for (int64_t index = 0; index < recordings->size();) {
    if (is_long(index)) {
      WindowedPass(experiment, reporter, activity, *output, window).run(*recordings, index++, visit);
      continue;
    }
    Indices short_ones;
    for (; index < recordings->size() && !is_long(index); ++index) {
      short_ones.push_back(index);
    }
    SomeSequences dataset(recordings, std::move(short_ones));
    const InferenceJob job{activity, "--input", dataset, experiment.loading.forward};
    for_each_result(experiment, reporter, job, visit).report(experiment, job);
  }
}

}  // namespace rtrain
