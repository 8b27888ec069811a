#include "graph/context.h"

#include <c10/core/GradMode.h>

#include "graph/module.h"

namespace rtrain {
namespace {

// False for a child without a name, which observers see as its parent.
bool innermost_has_own_path(const std::vector<const Module*>& running) {
  return running.size() < 2 || running[running.size() - 2]->path() != running.back()->path();
}

}  // namespace

const at::Tensor& Context::weight(const Parameter& parameter) {
  if (parameter.value.scalar_type() == compute_type) {
    return parameter.value;
  }
  at::Tensor& narrow = narrow_weights_[&parameter];
  // A copy made for a loss that is only reported would pass no gradient on.
  const bool needs_gradient = c10::GradMode::is_enabled() && parameter.value.requires_grad();
  if (!narrow.defined() || (needs_gradient && !narrow.requires_grad())) {
    narrow = parameter.value.to(compute_type);
  }
  return narrow;
}

std::string Context::running() const { return running_.empty() ? std::string() : running_.back()->path(); }

void Context::enter(const Module& module) {
  running_.push_back(&module);
  if (observer != nullptr && innermost_has_own_path(running_)) {
    observer->enter(module.path());
  }
}

void Context::leave(const at::Tensor& result) {
  if (observer != nullptr && innermost_has_own_path(running_)) {
    observer->leave(running_.back()->path(), result);
  }
  running_.pop_back();
}

}  // namespace rtrain
