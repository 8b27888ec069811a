#include "support/network.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/isclose.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "config/config.h"
#include "nn/classes.h"

namespace rtrain::test {
namespace {

at::Generator generator(uint64_t seed) { return at::make_generator<at::CPUGeneratorImpl>(seed); }

// Biases start at 0 and scales at 1, which would hide mistakes in their use.
void randomize(const Network& network) {
  for (const NamedParameter& named : network.parameters()) {
    at::Tensor& value = named.parameter->value;
    const at::Tensor noise = 0.2 * at::randn(value.sizes(), generator(Rng(0).derive(named.name).next()));
    value.add_(named.parameter->is_buffer ? noise.abs() : noise);
    value.set_requires_grad(named.parameter->trainable);
  }
}

}  // namespace

Sequences random_sequences(const RandomSequences& wanted) {
  const LayoutPtr layout = Layout::make(wanted.lengths, at::kCPU);
  return {at::randn({layout->rows(), wanted.dim}, generator(wanted.seed)), layout};
}

Sequences random_labels(const Lengths& lengths, int64_t classes, uint64_t seed) {
  const LayoutPtr layout = Layout::make(lengths, at::kCPU);
  return {at::randint(classes, {layout->rows()}, generator(seed), at::kLong), layout};
}

NamedSequences select(const NamedSequences& batch, int64_t index) {
  NamedSequences result;
  for (const auto& [key, sequences] : batch) {
    result.emplace(key, sequences.select(index));
  }
  return result;
}

TestNetwork::TestNetwork(const std::string& config, const Specs& data,
                         const std::function<void(Registry&)>& more_classes) {
  Registry classes;
  register_nn_classes(classes);
  if (more_classes) {
    more_classes(classes);
  }
  const Config parsed = Config::parse(config);
  parsed.set_dims([data](const std::string& key) -> std::optional<int64_t> {
    return data.contains(key) ? data.at(key).classes_or_dim() : std::nullopt;
  });
  network_ = std::make_shared<Network>(parsed.root(), data, classes);
  network_->place(at::kCPU, at::kFloat, Network::Use::training);
  network_->initialize_missing(1);
  randomize(*network_);
}

at::Tensor& TestNetwork::parameter(const std::string& name) const {
  const auto found = std::ranges::find(network_->parameters(), name, &NamedParameter::name);
  if (found == network_->parameters().end()) {
    throw Error("the network has no parameter {}", name);
  }
  return found->parameter->value;
}

Sequences TestNetwork::run(const NamedSequences& data, const std::string& name, Context context) const {
  return network_->run(network_->plan(false, {name}), data, context).values.at(name);
}

std::vector<LossValue> TestNetwork::losses(const NamedSequences& data, Context context) const {
  return network_->run(network_->plan(true, {}), data, context).losses;
}

TestNetwork network(const std::string& nodes, const Specs& data) {
  std::string config = "network:\n  ";
  for (const char c : nodes) {
    config += c == '\n' ? std::string("\n  ") : std::string(1, c);
  }
  return {config, data};
}

CloseTo::CloseTo(at::Tensor expected, double tolerance) : CloseTo(Sequences{std::move(expected), nullptr}, tolerance) {}

CloseTo::CloseTo(Sequences expected, double tolerance) : expected_(std::move(expected)), tolerance_(tolerance) {}

bool CloseTo::match(const at::Tensor& actual) const {
  if (!actual.defined() || !expected_.values.defined()) {
    mismatch_ = "a tensor is undefined";
    return false;
  }
  if (actual.sizes() != expected_.values.sizes()) {
    mismatch_ = fmt::format("the shape is {}, not {}", actual.sizes().vec(), expected_.values.sizes().vec());
    return false;
  }
  const at::Tensor found = actual.detach().to(at::kDouble);
  const at::Tensor wanted = expected_.values.detach().to(at::kDouble);
  if (at::isclose(found, wanted, tolerance_, tolerance_).all().item<bool>()) {
    return true;
  }
  mismatch_ = fmt::format("they differ by up to {}", (found - wanted).abs().max().item<double>());
  return false;
}

bool CloseTo::match(const Sequences& actual) const {
  if (expected_.layout && actual.layout->lengths() != expected_.layout->lengths()) {
    mismatch_ = fmt::format("the lengths are {}, not {}", actual.layout->lengths(), expected_.layout->lengths());
    return false;
  }
  return match(actual.values);
}

std::string CloseTo::describe() const {
  return fmt::format("is within {} of the expected values ({})", tolerance_, mismatch_);
}

}  // namespace rtrain::test
