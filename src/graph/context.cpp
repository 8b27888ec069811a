#include "graph/context.h"

#include "graph/module.h"

namespace rtrain {
namespace {

// False for a child without a name, which observers see as its parent.
bool innermost_has_own_path(const std::vector<const Module*>& running) {
  return running.size() < 2 || running[running.size() - 2]->path() != running.back()->path();
}

}  // namespace

at::Tensor Context::weight(const Parameter& parameter) const { return parameter.cast(compute_type); }

Context::DropoutKey Context::next_dropout_key() {
  const size_t index = dropout_keys_taken++;
  if (dropout_key_table.empty()) {
    return {dropout_keys.next(), nullptr};
  }
  TORCH_INTERNAL_ASSERT(index < dropout_key_table.size());
  return {0, dropout_key_table.data() + index};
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
