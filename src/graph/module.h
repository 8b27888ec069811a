#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>
#include <vector>

#include "graph/parameter.h"

namespace rtrain {

// A tree of named parameters, with the names and shapes that RETURNN gives them.
class Module {
 public:
  // `class_name` is the config's name for it, which weight_decay_modules_blacklist refers to.
  explicit Module(std::string class_name = {}) : class_name_(std::move(class_name)) {}
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  virtual ~Module() = default;

  const std::string& class_name() const { return class_name_; }
  // Dotted, from the node's name down. Set when the network is complete.
  const std::string& path() const { return path_; }
  // Its own and those of the modules within it, without any that are shared from elsewhere.
  std::vector<Parameter*> all_parameters() const;

 protected:
  Parameter* add_parameter(std::string name, Shape shape, Initializer initializer);
  // The weights of a projection or an embedding, which `weights_dtype` applies to.
  const Parameter* add_matrix(std::string name, Shape shape, Parameter::Role role, Initializer initializer);
  const Parameter* add_buffer(std::string name, Shape shape, Initializer initializer);
  // A second name for a parameter of another module.
  void add_alias(std::string name, const Parameter* parameter);

  // With an empty name the child's parameters count as this module's own.
  template <typename Child>
  const Child* add_child(std::string name, std::unique_ptr<Child> child) {
    const Child* result = child.get();
    children_.emplace_back(std::move(name), std::move(child));
    return result;
  }

 private:
  friend class ModuleTree;

  std::string class_name_;
  std::string path_;
  std::vector<std::pair<std::string, std::unique_ptr<Parameter>>> parameters_;
  std::vector<std::pair<std::string, const Parameter*>> aliases_;
  std::vector<std::pair<std::string, std::unique_ptr<Module>>> children_;
};

}  // namespace rtrain
