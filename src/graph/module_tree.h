#pragma once

#include <map>

#include "graph/graph.h"

namespace rtrain {

// Gives the modules of each node their paths, lists their parameters by name, and applies the top-level keys `frozen`
// and `lora` to them.
class ModuleTree {
 public:
  ModuleTree(const Graph& graph, const Options& root);

  const std::vector<NamedParameter>& parameters() const { return parameters_; }

 private:
  // Where a parameter is held.
  struct Home {
    Module* module;
    const Vertex* vertex;
    // Whether that module is a part of an attention or feed-forward module.
    bool is_in_layer;
  };

  void visit(const Home& home, const std::string& path, const std::string& prefix);
  std::string claim(const std::string& name, const Vertex& vertex);
  void freeze(const Options& root);
  void add_lora(const Options& options);
  NamedParameter add_factor(const NamedParameter& matrix, const std::string& name, Shape shape,
                            Initializer initializer);

  std::vector<NamedParameter> parameters_;
  std::map<const Parameter*, Home> homes_;
  std::vector<std::pair<std::string, const Parameter*>> aliases_;
  std::map<std::string, std::string> owners_;
};

}  // namespace rtrain
