#include "graph/schedule.h"

#include <c10/core/GradMode.h>

#include <algorithm>

#include "base/error.h"

namespace rtrain {

Schedule::Schedule(const Graph& graph, bool with_losses, const std::vector<std::string>& values) : graph_(graph) {
  for (const std::string& name : values) {
    want(name);
  }
  const std::vector<int> readers = choose_steps(with_losses);
  fuse_output_layers(readers);
  place_releases(readers);

  for (const Edge& edge : graph.edges()) {
    if (edge.source == nullptr && readers[edge.id] > 0) {
      data_keys_.insert(edge.name);
    }
  }
  for (const Step& step : steps_) {
    nodes_.insert(step.vertex->name());
  }
  // A lender may borrow too, from a node that stands before it.
  for (auto vertex = graph.vertices().rbegin(); vertex != graph.vertices().rend(); ++vertex) {
    if (nodes_.contains(vertex->name())) {
      for (const Vertex* lender : vertex->borrowed) {
        nodes_.insert(lender->name());
      }
    }
  }
}

void Schedule::want(const std::string& name) {
  const Edge& edge = graph_.edge(name, "network");
  wanted_.emplace(name, &edge);
  if (edge.spec.search && edge.source != nullptr && &edge == edge.source->outputs[0]) {
    for (const Edge* output : edge.source->outputs) {
      wanted_.emplace(name + output->name.substr(edge.name.size()), output);
    }
  }
}

std::vector<int> Schedule::choose_steps(bool with_losses) {
  std::vector<int> readers(graph_.edges().size());
  for (const auto& [name, edge] : wanted_) {
    ++readers[edge->id];
  }
  const auto is_read = [&](const Edge* edge) { return readers[edge->id] > 0; };
  for (auto vertex = graph_.vertices().rbegin(); vertex != graph_.vertices().rend(); ++vertex) {
    if (vertex->loss ? with_losses : std::ranges::any_of(vertex->outputs, is_read)) {
      steps_.push_back({&*vertex});
      for (const Edge* input : vertex->inputs) {
        ++readers[input->id];
      }
    }
  }
  std::ranges::reverse(steps_);
  return readers;
}

void Schedule::fuse_output_layers(const std::vector<int>& readers) {
  for (Step& consumer : steps_) {
    if (dynamic_cast<const LogitsConsumer*>(consumer.vertex->node.get()) == nullptr) {
      continue;
    }
    const Edge& logits = *consumer.vertex->inputs.at(0);
    if (logits.source == nullptr || &logits != logits.source->outputs[0] || readers[logits.id] != 1) {
      continue;
    }
    consumer.takes_hidden_of = dynamic_cast<const LogitsSource*>(logits.source->node.get());
    std::ranges::find(steps_, logits.source, &Step::vertex)->stops_at_hidden = consumer.takes_hidden_of;
  }
}

void Schedule::place_releases(std::vector<int> readers) {
  for (Step& step : steps_) {
    for (const Edge* input : step.vertex->inputs) {
      if (--readers[input->id] == 0) {
        step.releases.push_back(input);
      }
    }
    for (const Edge* output : step.vertex->outputs) {
      step.is_read.push_back(readers[output->id] > 0);
      if (!step.is_read.back()) {
        step.releases.push_back(output);
      }
    }
  }
}

Outputs Schedule::run_step(const Step& step, const Inputs& inputs, Context& context) {
  const Node& node = *step.vertex->node;
  const bool only_reported = step.vertex->loss && !step.vertex->loss->trains();
  const c10::AutoGradMode gradients(c10::GradMode::is_enabled() && !only_reported);

  Outputs outputs;
  context.turn = {&node, step.is_read};
  context.enter(node);
  if (step.stops_at_hidden != nullptr) {
    outputs = step.stops_at_hidden->forward_to_hidden(inputs, context);
  } else if (step.takes_hidden_of != nullptr) {
    const OutputLayer layer = step.takes_hidden_of->output_layer();
    outputs = dynamic_cast<const LogitsConsumer&>(node).forward_from_hidden(inputs, layer, context);
  } else {
    outputs = node.forward(inputs, context);
  }
  context.leave(outputs.at(0).values);
  return outputs;
}

Results Schedule::run(const Values& data, Context& context) const {
  std::vector<Sequences> live(graph_.edges().size());
  for (const std::string& key : data_keys_) {
    if (!data.contains(key)) {
      throw InputError("the network needs the data key '{}', which this data does not have", key);
    }
    live[graph_.edge(key, "network").id] = data.at(key);
  }

  Results results;
  for (const Step& step : steps_) {
    Inputs inputs;
    for (const Edge* input : step.vertex->inputs) {
      inputs.push_back(live[input->id]);
    }
    Outputs outputs = run_step(step, inputs, context);
    if (step.vertex->loss) {
      results.losses.push_back({outputs[0].values, outputs[0].layout->rows()});
    }
    for (size_t i = 0; i < step.vertex->outputs.size(); ++i) {
      live[step.vertex->outputs[i]->id] = std::move(outputs.at(i));
    }
    for (const Edge* edge : step.releases) {
      live[edge->id] = {};
    }
  }

  for (const auto& [name, edge] : wanted_) {
    const Sequences& value = live[edge->id];
    const bool narrow = at::isReducedFloatingType(value.values.scalar_type());
    results.values.emplace(name, narrow ? value.with_values(value.values.to(at::kFloat)) : value);
  }
  return results;
}

}  // namespace rtrain
