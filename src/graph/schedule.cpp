#include "graph/schedule.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "graph/layer.h"

namespace rtrain {

Schedule::Schedule(const Graph& graph, bool with_losses, const std::vector<std::string>& values) : graph_(graph) {
  for (const std::string& name : values) {
    want(name);
  }
  plan(with_losses);
  for (Step& step : steps_) {
    if (step.vertex->loss && static_cast<const Loss&>(*step.vertex->module).compares_two_passes()) {
      step.second_pass.reset(new Schedule(graph, step));
    }
  }
}

Schedule::Schedule(const Graph& graph, const Step& loss) : graph_(graph) {
  wanted_.emplace("", loss.vertex->inputs.at(0));
  plan(/*with_losses=*/false);
  if (loss.takes_hidden_of != nullptr) {
    steps_.back().stops_at_hidden = loss.takes_hidden_of;
  }
}

void Schedule::plan(bool with_losses) {
  const std::vector<int> readers = choose_steps(with_losses);
  fuse_output_layers(readers);
  place_releases(readers);

  for (const Edge& edge : graph_.edges()) {
    if (edge.source == nullptr && readers[edge.id] > 0) {
      data_keys_.insert(edge.name);
    }
  }
  for (const Step& step : steps_) {
    nodes_.insert(step.vertex->name());
  }
  // A borrowed node may itself borrow from an earlier one, so go backwards.
  for (auto vertex = graph_.vertices().rbegin(); vertex != graph_.vertices().rend(); ++vertex) {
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
      const std::string part = output->name.substr(edge.name.size());
      // Finding the frames takes time, and changes a search with time stamps.
      if (part != ".frames" && part != ".confidences") {
        wanted_.emplace(name + part, output);
      }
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

void Schedule::run_steps(std::span<const Step> steps, Run& run, Context& context) const {
  auto& [data, live, losses] = run;
  for (const Step& step : steps) {
    Inputs inputs;
    for (const Edge* input : step.vertex->inputs) {
      inputs.push_back(live[input->id]);
    }
    if (step.second_pass && context.training) {
      // Replaying a CUDA graph again would overwrite what the first pass has kept for its gradient.
      StackGraphs* const graphs = std::exchange(context.graphs, nullptr);
      inputs.push_back(step.second_pass->run_all(data, context).live[step.vertex->inputs[0]->id]);
      context.graphs = graphs;
    }
    const Vertex& vertex = *step.vertex;
    context.turn = {vertex.module.get(), step.is_read};
    context.enter(*vertex.module);
    const bool training = std::exchange(context.training, context.training && !vertex.definition.eval_mode);
    if (vertex.loss) {
      const c10::AutoGradMode gradients(c10::GradMode::is_enabled() && vertex.loss->trains());
      losses.push_back(run_step<LossValue>(step, static_cast<const Loss&>(*vertex.module), inputs, context));
      if (losses.back().count == 0) {
        losses.back().sum = losses.back().sum.detach();
      }
      context.leave(losses.back().sum);
    } else {
      Outputs outputs = step.stops_at_hidden != nullptr ? step.stops_at_hidden->forward_to_hidden(inputs, context)
                                                        : run_step<Outputs>(step, *vertex.node, inputs, context);
      context.leave(outputs.at(0));
      for (size_t i = 0; i < vertex.outputs.size(); ++i) {
        live[vertex.outputs[i]->id] = std::move(outputs.at(i));
      }
    }
    context.training = training;
    for (const Edge* edge : step.releases) {
      live[edge->id] = {};
    }
  }
}

void Schedule::run_as_layer(std::span<const Step> steps, Run& run, Context& context) const {
  Live& live = run.live;
  // The ids of the edges that come from outside, and of those that later steps need.
  std::set<size_t> read, kept;
  for (const Step& step : steps) {
    for (const Edge* input : step.vertex->inputs) {
      if (live[input->id].layout) {
        read.insert(input->id);
      }
    }
    for (const Edge* output : step.vertex->outputs) {
      kept.insert(output->id);
    }
    for (const Edge* edge : step.releases) {
      kept.erase(edge->id);
    }
  }
  const auto values_of = [](const std::set<size_t>& ids, const Live& from) {
    std::vector<Sequences> values(ids.size());
    std::ranges::transform(ids, values.begin(), [&](size_t id) { return from[id]; });
    return values;
  };
  const auto put = [](const std::vector<Sequences>& values, const std::set<size_t>& ids, Live& into) {
    for (auto value = values.begin(); const size_t id : ids) {
      into[id] = *value++;
    }
  };
  const Layer layer = [=, this](const Inputs& inputs, Context& inner) {
    const NamedSequences no_data;
    Run own{no_data, Live(graph_.edges().size())};
    put(inputs, read, own.live);
    run_steps(steps, own, inner);
    return values_of(kept, own.live);
  };
  put(run_layer(layer, values_of(read, live), context), kept, live);
  for (const Step& step : steps) {
    for (const Edge* edge : step.releases) {
      live[edge->id] = {};
    }
  }
}

Schedule::Run Schedule::run_all(const NamedSequences& data, Context& context) const {
  Run run{data, Live(graph_.edges().size())};
  for (const std::string& key : data_keys_) {
    if (!data.contains(key)) {
      throw InputError("the network needs the data key '{}', which this data does not have", key);
    }
    run.live[graph_.edge(key, "network").id] = data.at(key);
  }
  for (std::span<const Step> rest = steps_; !rest.empty();) {
    const auto layer_of = [](const Step& step) -> const std::string& { return step.vertex->definition.layer; };
    const auto end = std::ranges::find_if(rest, [&](const Step& step) { return layer_of(step) != layer_of(rest[0]); });
    const std::span<const Step> steps(rest.begin(), end);
    if (context.recomputes_layers && !layer_of(rest[0]).empty()) {
      run_as_layer(steps, run, context);
    } else {
      run_steps(steps, run, context);
    }
    rest = rest.subspan(steps.size());
  }
  return run;
}

Results Schedule::run(const NamedSequences& data, Context& context) const {
  Run run = run_all(data, context);
  Results results{.losses = std::move(run.losses), .values = {}};
  for (const auto& [name, edge] : wanted_) {
    const Sequences& value = run.live[edge->id];
    const bool is_16_bit = at::isReducedFloatingType(value.values.scalar_type());
    results.values.emplace(name, is_16_bit ? value.with_values(value.values.to(at::kFloat)) : value);
  }
  return results;
}

}  // namespace rtrain
