#pragma once

#include <memory>
#include <string>
#include <vector>

#include "config/config.h"
#include "data/dataset.h"

namespace rtrain {

// The datasets of a config by name: `train`, `dev`, `eval` and the entries of `eval_datasets`.
// Each is built when first asked for; the options of the others count as read.
class Catalog {
 public:
  explicit Catalog(const Config& config);
  ~Catalog();

  bool has(const std::string& name) const;
  // Those that the config has, in the order above.
  std::vector<std::string> names() const;
  // With `extern_data` checked and applied to its schema. An unknown name or option is an InputError.
  Dataset& get(const std::string& name);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// The data of `forward --input`: lines of text ("-" is standard input) or recordings, as `field` says, for the key
// `data`.
std::unique_ptr<Dataset> make_input_dataset(const std::vector<std::string>& files, const Field& field);

}  // namespace rtrain
