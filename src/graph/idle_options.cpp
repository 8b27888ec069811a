#include "graph/idle_options.h"

#include <set>

#include "base/notice.h"

namespace rtrain {
namespace {

void warn_of_idle_keys(const Vertex& vertex) {
  const Options& options = vertex.definition.options;
  const auto warn_if_stated = [&](const char* key, std::string_view reason) {
    if (options.find(key)) {
      warn_once("no_effect", "{}: has no effect, because {}", options.where(key), reason);
    }
  };
  if (vertex.loss && vertex.loss->as_error) {
    warn_if_stated("scale", "this loss is only reported");
    warn_if_stated("use_normalized_loss", "this loss is only reported");
    warn_if_stated("consistency", "this loss is only reported");
  } else if (!vertex.loss && vertex.module->all_parameters().empty()) {
    warn_if_stated("trainable", "this node has no parameters");
    warn_if_stated("param_prefix", "this node has no parameters");
  }
}

// Any other node may be there for `--set` or `prior --node` to name. These two only act on the way to a loss.
void warn_of_unread_augmentation(const Graph& graph, const Options& outputs) {
  std::set<std::string> read;
  for (const std::string& name : outputs.keys()) {
    read.insert(outputs.get<std::string>(name));
  }
  for (const Vertex& vertex : graph.vertices()) {
    for (const Edge* input : vertex.inputs) {
      read.insert(input->name);
    }
    for (const Vertex* lender : vertex.borrowed) {
      read.insert(lender->name());
    }
  }
  for (const Vertex& vertex : graph.vertices()) {
    if ((vertex.class_name == "dropout" || vertex.class_name == "specaugment") && !read.contains(vertex.name())) {
      warn_once("no_effect", "{}: has no effect, because no node or loss reads it",
                vertex.definition.options.setting().where());
    }
  }
}

}  // namespace

void warn_of_idle_options(const Graph& graph, const Options& root) {
  for (const Vertex& vertex : graph.vertices()) {
    warn_of_idle_keys(vertex);
  }
  if (!graph.vertices().empty() && graph.vertices().back().loss) {
    warn_of_unread_augmentation(graph, root.child_or_empty("outputs"));
  }
}

}  // namespace rtrain
