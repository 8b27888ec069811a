#pragma once

#include <map>

#include "formats/lazy_value.h"
#include "formats/pending_folder.h"
#include "runtime/experiment.h"

namespace rtrain {

// Takes a model that `import` has brought in back to the names and files of `transformers`, by undoing the
// var_name_mapping of its key `pretrained`.
class FamilyExport {
 public:
  // Nothing if that key has no `export`. With a warning, also if the parameters and the original's tensors no longer
  // pair up. The arguments must outlive the result.
  static std::optional<FamilyExport> of(const Experiment& experiment, const std::vector<NamedParameter>& parameters);

  LazyTensors tensors() const;
  // To the key `pretrained` of the exported config.
  void add_entries(Value& pretrained) const;
  // config.json, and the files of the tokenizer and the front end that the folder does not have yet.
  void write_description(const PendingFolder& folder) const;

 private:
  // A parameter, and how it is made from the file's tensors.
  struct Reader {
    const Parameter* parameter;
    TensorTransform transform;
  };

  FamilyExport(const Experiment& experiment, const Options& options);

  // Gives what stands in the way, if anything.
  std::optional<std::string> pair_up(const std::vector<NamedParameter>& parameters);
  Array restore(const std::string& tensor) const;
  void warn_of_changed_nodes() const;

  const Experiment& experiment_;
  const Preload& base_;
  Options options_;
  LazyTensors original_;
  // By the name of a tensor.
  std::map<std::string, std::vector<Reader>> readers_;
  std::map<std::string, Shape> shapes_;
  // Those of the original that no parameter takes, but that `transformers` expects.
  LazyTensors kept_;
};

}  // namespace rtrain
