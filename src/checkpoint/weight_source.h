#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/preload.h"
#include "checkpoint/tensor_transform.h"
#include "graph/network.h"

namespace rtrain {

// What one file has for the parameters of a network. The constructors match names and check all shapes, and read no
// tensor. A mismatch is an InputError.
class WeightSource {
 public:
  // Matches tensors and parameters by name.
  WeightSource(const std::vector<NamedParameter>& parameters, StoredModel model);
  // Opens the entry's file, and applies its prefix, its lists of names to ignore and its var_name_mapping.
  WeightSource(const std::vector<NamedParameter>& parameters, const Preload& preload);

  // To start a message with.
  const std::string& description() const { return model_.description; }
  bool is_preload() const { return preload_.has_value(); }
  const Preload* preload() const { return preload_ ? &*preload_ : nullptr; }
  bool is_always_used() const { return preload_ && preload_->when == Preload::When::always; }
  bool is_base() const { return preload_ && preload_->when == Preload::When::base; }
  // Whether a data key of the file's run can be taken to mean the same as the config's of that name.
  bool keeps_data_keys() const;
  const LabelFingerprints& labels() const { return model_.labels; }
  // Those that are ignored too.
  const LazyTensors& all_tensors() const { return model_.tensors; }
  // Names in the file, with the prefix. Ignored ones are in neither.
  const std::set<std::string>& used() const { return used_; }
  const std::set<std::string>& unused() const { return unused_; }

  // The parameter's names that it has values for. The first is the one that counts.
  std::vector<std::string> names_of(const NamedParameter& named) const;
  bool supplies(const NamedParameter& named) const { return !names_of(named).empty(); }
  // The tensors that a parameter is made of, if it supplies that.
  LazyTensors inputs_of(const NamedParameter& named) const;

  // These take what `names_of` gives. The result of `read` has the type that it has in the file, and any strides.
  at::Tensor read(const std::string& name) const;
  // Null if the values are split, joined or transposed.
  const LazyTensor* plain_tensor(const std::string& name) const;
  bool takes_same_tensor(const std::string& a, const std::string& b) const {
    return plain_tensor(a) != nullptr && plain_tensor(a) == plain_tensor(b);
  }

 private:
  void match(const std::vector<NamedParameter>& parameters);
  void apply_rules(const std::vector<std::string>& names);
  void leave_fresh(const std::vector<NamedParameter>& parameters);
  void check_shapes(const std::vector<NamedParameter>& parameters) const;
  void find_unused(const std::vector<std::string>& names);

  StoredModel model_;
  std::optional<Preload> preload_;
  // By the name in the file, with the prefix.
  std::map<std::string, std::shared_ptr<const LazyTensor>> tensors_;
  // By the name in the model.
  std::map<std::string, TensorTransform> transforms_;
  std::set<std::string> used_, unused_;
  // Those that `fresh` parameters would have taken.
  std::set<std::string> spared_;
};

}  // namespace rtrain
