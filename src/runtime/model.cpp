#include "runtime/model.h"

#include <ATen/TensorOperators.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/log.h"
#include "base/notice.h"
#include "ops/transfer.h"
#include "runtime/classes.h"
#include "runtime/determinism.h"

namespace rtrain {
namespace {

DType runtime_type(Spec::Kind kind) {
  return kind == Spec::Kind::real ? DType::float32 : kind == Spec::Kind::integer ? DType::int64 : DType::boolean;
}

std::string describe_lengths(const Batch& batch) {
  std::vector<std::string> parts;
  parts.reserve(batch.columns.size());
  for (const auto& [key, column] : batch.columns) {
    parts.push_back(fmt::format("{} {}", key, column.lengths[0]));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace

Specs specs_of(const Schema& schema) {
  Specs specs;
  for (const auto& [key, field] : schema) {
    if (field.dtype == DType::string) {
      continue;
    }
    Spec& spec = specs[key];
    spec.kind = is_floating(field.dtype)  ? Spec::Kind::real
                : is_integer(field.dtype) ? Spec::Kind::integer
                                          : Spec::Kind::boolean;
    spec.frame_shape = field.frame_shape;
    spec.has_time = field.has_time;
    spec.classes = field.classes;
    if (field.vocab) {
      spec.label_name = [vocab = field.vocab](int64_t id) { return vocab->label(id); };
      spec.bos_label = field.vocab->bos_id();
      spec.eos_label = field.vocab->eos_id();
      spec.vocabulary = field.vocab;
    }
  }
  return specs;
}

std::optional<std::string> find_invalid_label(const Batch& batch, const std::string& key, const Spec& spec) {
  if (!spec.classes) {
    return std::nullopt;
  }
  const Column& column = batch.columns.at(key);
  const Array wide = column.values.cast(DType::int64);
  const std::span<const int64_t> labels = wide.values<int64_t>();
  const auto bad = std::ranges::find_if(labels, [&](int64_t label) { return label < 0 || label >= *spec.classes; });
  if (bad == labels.end()) {
    return std::nullopt;
  }
  int64_t position = (bad - labels.begin()) / element_count(wide.frame_shape());
  size_t sequence = 0;
  while (position >= column.lengths[sequence]) {
    position -= column.lengths[sequence++];
  }
  return fmt::format("invalid label {} in '{}' at position {} of sequence '{}'; labels run from 0 to {}", *bad, key,
                     position, batch.tags[sequence], *spec.classes - 1);
}

Model::Model(const Options& root, Specs specs, Device device)
    : specs_(std::move(specs)),
      device_(std::move(device)),
      network_(root, specs_, all_classes()),
      graphs_(device_.make_graphs()) {
  if (graphs_ && network_.recomputes_layers()) {
    warn_once("no_effect", "{}: CUDA graphs are not used with gradient_checkpointing", root.where("cuda"));
  }
}

Results Model::run(const Plan& plan, const Batch& batch, Context& context) const {
  const std::vector<at::Tensor> tensors = device_.upload([&] {
    std::vector<at::Tensor> uploaded;
    for (const std::string& key : plan.data_keys()) {
      if (const std::optional<std::string> problem = find_invalid_label(batch, key, specs_.at(key))) {
        throw Error("{}", *problem);
      }
      uploaded.push_back(
          to_tensor(batch.columns.at(key).values.cast(runtime_type(specs_.at(key).kind)), device_.get()));
    }
    return uploaded;
  });
  NamedSequences data;
  for (const std::string& key : plan.data_keys()) {
    const FrameTimes times{.step = specs_.at(key).kind == Spec::Kind::real ? 1 : 0};
    const LayoutPtr layout = Layout::make(batch.columns.at(key).lengths, device_.get(), {}, times);
    data.emplace(key, Sequences{tensors[data.size()], layout});
  }
  return network_.run(plan, data, context);
}

at::Tensor Model::objective(const std::vector<LossValue>& losses, const at::Tensor& counts) const {
  at::Tensor total;
  for (size_t i = 0; i < losses.size(); ++i) {
    const LossInfo& info = network_.losses()[i];
    if (info.trains() && losses[i].count > 0 && losses[i].sum.requires_grad()) {
      const at::Tensor& sum = losses[i].sum;
      const at::Tensor term =
          info.normalized ? sum * (counts.new_full({}, info.scale) / counts[i]).to(sum.dtype()) : sum * info.scale;
      total = total.defined() ? total + term : term;
    }
  }
  return total;
}

std::optional<Failure> Model::attempt_in_parts(const Batch& batch, const Pass& pass, bool may_split,
                                               const Work& work) const {
  std::optional<Failure> failure;
  {
    Context context;
    context.training = pass.training;
    context.global_step = pass.step;
    context.compute_type = device_.compute_type();
    context.rng = Rng(pass.key);
    context.dropout_keys = context.rng.derive("dropout");
    context.observer = pass.observer;
    context.graphs = graphs_.get();
    device_.seed(pass.key);
    failure = attempt([&] { work(batch, context); });
    if (!failure) {
      return std::nullopt;
    }
    failure->node = context.running();
  }
  explain_refused_operation(*failure);
  // Whether a batch fits depends on what the process has done before, and its halves round differently.
  if (failure->kind == Failure::Kind::out_of_memory && batch.size() > 1 && may_split && is_deterministic()) {
    failure->message = "a deterministic run splits no batch, so lower batch_size; " + failure->message;
    return failure;
  }
  if (failure->kind == Failure::Kind::out_of_memory && batch.size() == 1) {
    failure->culprits = batch.tags;
    failure->message = fmt::format("sequence '{}' (lengths: {}) does not fit even alone; {}", batch.tags[0],
                                   describe_lengths(batch), failure->message);
  }
  if (failure->kind != Failure::Kind::out_of_memory || batch.size() == 1 || !may_split) {
    return failure;
  }

  log::warning("out of memory on a batch of {} sequences; splitting it in two", batch.size());
  device_.release_cached_memory();
  std::vector<int64_t> indices(batch.size());
  std::iota(indices.begin(), indices.end(), 0);
  const std::span<const int64_t> all = indices;
  for (const std::span<const int64_t> half : {all.first(all.size() / 2), all.subspan(all.size() / 2)}) {
    Pass part = pass;
    part.key = Rng(pass.key).derive(half[0]).next();
    failure = attempt_in_parts(batch.select(half), part, may_split, work);
    if (failure) {
      break;
    }
  }
  return failure;
}

}  // namespace rtrain
