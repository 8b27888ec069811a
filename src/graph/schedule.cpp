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
  // A borrowed node may itself borrow from an earlier one, so go backwards.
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
    const Module* module = consumer.vertex->module.get();
    if (dynamic_cast<const LogitsConsumer<Outputs>*>(module) == nullptr &&
        dynamic_cast<const LogitsConsumer<LossValue>*>(module) == nullptr) {
      continue;
    }
    const Edge& logits = *consumer.vertex->inputs.at(0);
    if (logits.source == nullptr || &logits != logits.source->outputs[0] || readers[logits.id] != 1) {
      continue;
    }
    consumer.takes_hidden_of = dynamic_cast<const LogitsSource*>(logits.source->node);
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

template <typename Result, typename Class>
Result Schedule::run_step(const Step& step, const Class& module, const Inputs& inputs, Context& context) {
  if (step.takes_hidden_of == nullptr) {
    return module.forward(inputs, context);
  }
  return dynamic_cast<const LogitsConsumer<Result>&>(module).forward_from_hidden(
      inputs, step.takes_hidden_of->output_layer(), context);
}

Results Schedule::run(const NamedSequences& data, Context& context) const {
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
    const Vertex& vertex = *step.vertex;
    context.turn = {vertex.module.get(), step.is_read};
    context.enter(*vertex.module);
    if (vertex.loss) {
      const c10::AutoGradMode gradients(c10::GradMode::is_enabled() && vertex.loss->trains());
      results.losses.push_back(run_step<LossValue>(step, static_cast<const Loss&>(*vertex.module), inputs, context));
      context.leave(results.losses.back().sum);
    } else {
      Outputs outputs = step.stops_at_hidden != nullptr ? step.stops_at_hidden->forward_to_hidden(inputs, context)
                                                        : run_step<Outputs>(step, *vertex.node, inputs, context);
      context.leave(outputs.at(0));
      for (size_t i = 0; i < vertex.outputs.size(); ++i) {
        live[vertex.outputs[i]->id] = std::move(outputs.at(i));
      }
    }
    for (const Edge* edge : step.releases) {
      live[edge->id] = {};
    }
  }

  for (const auto& [name, edge] : wanted_) {
    const Sequences& value = live[edge->id];
    const bool is_16_bit = at::isReducedFloatingType(value.values.scalar_type());
    results.values.emplace(name, is_16_bit ? value.with_values(value.values.to(at::kFloat)) : value);
  }
  return results;
}

}  // namespace rtrain
