#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/options.h"
#include "graph/definitions.h"
#include "graph/network.h"
#include "graph/node.h"
#include "graph/spec.h"

// The inside of a Network: constructed nodes, and the edges between them.
namespace rtrain {

struct Vertex;

// A data key, or one output of a node.
struct Edge {
  // Its index among all edges.
  size_t id = 0;
  std::string name;
  Spec spec;
  // Null for a data key.
  const Vertex* source = nullptr;
};

struct BlankUse : Assumption {
  bool is_default = false;
};

// A node or a loss.
struct Vertex {
  Definition definition;
  std::string class_name;
  std::unique_ptr<Module> module{};
  // The module, unless it is a loss.
  const Node* node = nullptr;
  std::vector<const Edge*> inputs{};
  std::vector<const Edge*> outputs{};
  std::vector<const Vertex*> borrowed{};
  // The input that a search must hand to this node, see NodeBuilder::memory_input.
  const Edge* memory = nullptr;
  // Set for a loss.
  std::optional<LossInfo> loss{};
  // See NodeBuilder::use_blank and expect_sample_rate.
  std::vector<BlankUse> blanks{};
  std::vector<Assumption> sample_rates{};

  const std::string& name() const { return definition.name; }
  bool is_search() const { return !outputs.empty() && outputs[0]->spec.search; }
};

class Graph {
 public:
  Graph(const Options& root, const Specs& data, Registry& registry);

  // Each stands after those that it reads or, unless by decoder_later, borrows. The losses come last, in the order
  // written.
  const std::deque<Vertex>& vertices() const { return vertices_; }
  // The data keys come first.
  const std::deque<Edge>& edges() const { return edges_; }
  // An unknown name is an InputError that starts with `where`.
  const Edge& edge(const std::string& name, const std::string& where) const;

 private:
  class Builder;

  // See NodeBuilder::decoder_later.
  struct Loan {
    std::string borrower;
    Setting reference;
    const Decoder** place;
  };

  void settle(const Loan& loan);
  void build(const Definition& definition, std::optional<LossInfo> loss = std::nullopt);
  // Builds the node that gives the edge if that has not been done.
  const Edge& follow(const Setting& reference, const std::string& surroundings);
  const Edge& edge(const Definitions::Target& target, const std::string& where) const;
  const Edge& add_edge(std::string name, Spec spec, const Vertex* source);

  Registry& registry_;
  Behavior behavior_;
  Definitions definitions_;
  std::deque<Vertex> vertices_;
  std::deque<Edge> edges_;
  // The data keys, and the nodes' own outputs.
  std::map<std::string, const Edge*> named_;
  // The nodes whose constructors are waiting for an input, outermost first.
  std::vector<std::string> waiting_;
  std::vector<Loan> loans_;
};

}  // namespace rtrain
