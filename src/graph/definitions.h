#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "config/options.h"

namespace rtrain {

// A config names a node or data key that there is not.
struct UnknownName : InputError {
  UnknownName(std::string unknown, const std::string& message) : InputError("{}", message), name(std::move(unknown)) {}

  std::string name;
};

// Where a node stands: at the top of `network`, or in one use of a block.
struct Scope {
  // In front of its name and of its parameters' names: "" or "encoder.layers.3.".
  std::string prefix{};
  std::string param_prefix{};
  bool trainable = true;
  // The prefix of the outermost repetition of a block that it is in, or "".
  std::string layer{};
  bool eval_mode = false;
};

// A node as the config describes it.
struct Definition {
  std::string name;
  Options options;
  // The prefix under which the names in its options are looked up first.
  std::string surroundings;
  std::string param_prefix;
  bool trainable = true;
  // See Scope.
  std::string layer{};
  // Whether it runs as in evaluation even in training: without dropout, and with its running statistics.
  bool eval_mode = false;
};

// The keys `network` and `blocks` as one flat list of nodes, and what the names in them stand for.
class Definitions {
 public:
  // A node or data key, and for NODE.layers.3 the rest of the name.
  struct Target {
    std::string name;
    std::string output;
  };

  Definitions(const Options& root, std::vector<std::string> node_classes, std::set<std::string> data_keys);

  // In the order written.
  const std::vector<Definition>& all() const { return nodes_; }
  const Definition& at(const std::string& name) const { return nodes_[node_index_.at(name)]; }

  // An unknown name is an InputError that starts with `where`.
  Target resolve(const std::string& name, const std::string& surroundings, const std::string& where) const;

 private:
  // A name for what another name stands for: a use of a block, or a block's input.
  struct Link {
    std::string name;
    std::string surroundings;
    std::string where;
  };

  void read_blocks(const Options& blocks);
  void add_nodes(const Options& network, const Scope& scope);
  void add_use(const Definition& use, const std::string& block_name);
  // Gives a link to the instance's output.
  Link add_instance(const Definition& use, const Options& block, const Scope& scope, const std::optional<Link>& input,
                    int64_t index);
  void add_link(const std::string& name, Link link);
  void claim(const std::string& name, const std::string& where) const;
  std::optional<Target> longest_match(const std::string& name, const std::string& prefix) const;
  std::string hint_for(const std::string& unknown, const std::string& surroundings) const;

  std::vector<std::string> classes_;
  std::set<std::string> data_keys_;
  std::map<std::string, Options> blocks_;
  std::vector<std::string> open_blocks_;
  std::vector<Definition> nodes_;
  std::map<std::string, size_t> node_index_;
  std::map<std::string, Link> links_;
};

}  // namespace rtrain
