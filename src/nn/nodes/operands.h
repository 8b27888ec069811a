#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/options.h"
#include "graph/node.h"
#include "graph/spec.h"
#include "ops/layout.h"

namespace rtrain {

// Throws an Error unless both have the same sequences, of whatever lengths.
void require_same_sequences(const Layout& a, const Layout& b);

// For each sequence of `inner`, the one of `outer` that it belongs to, `levels` levels of nesting further up.
std::vector<int64_t> owners_in(const Layout& outer, const Layout& inner, int levels);

// Throws an Error that starts with `what` if a sequence has no frames.
void require_frames(const Layout& layout, std::string_view what);

// Reads the option `axis`: true for time, false for feature.
bool read_axis_is_time(const Options& options, const std::optional<std::string>& fallback = std::nullopt);

// The values and numbers that a node pairs frame by frame. One that lacks the time axis is repeated along it.
// They must be the node's first inputs.
class Operands {
 public:
  struct Aligned {
    // Each value has the rows of `layout`; a number is a scalar.
    std::vector<at::Tensor> values;
    LayoutPtr layout;
  };

  // Each setting is a number or a name, and at least one is a name.
  Operands(const std::vector<Setting>& settings, NodeBuilder& build);

  size_t size() const { return operands_.size(); }
  // A number counts as a scalar without time.
  const Spec& spec(size_t index) const { return operands_[index].spec; }
  bool is_number(size_t index) const { return operands_[index].number.has_value(); }
  // Throws unless the operand holds booleans.
  void require_booleans(size_t index) const;

  // Floats at the sequences and frames that all operands are brought to, without features.
  Spec frames() const;
  // The same with the features that they all repeat to; a mismatch is an InputError.
  Spec frames_and_features() const;

  Aligned align(const Inputs& inputs) const;
  // The same, with a feature axis of size 1 where an operand lacks one that others have.
  Aligned broadcast(const Inputs& inputs) const;

 private:
  struct Operand {
    Setting setting;
    std::string name{};
    Spec spec{};
    std::optional<at::Scalar> number{};
    size_t input = 0;
  };

  at::Tensor align(const Operand& operand, const Inputs& inputs) const;

  std::vector<Operand> operands_;
  // The one whose layout the result has.
  size_t leader_ = 0;
};

}  // namespace rtrain
