#include "graph/joint.h"

#include "base/error.h"

namespace rtrain {

const Joint& Joint::borrow(const Options& options, NodeBuilder& build) {
  const auto* joint = dynamic_cast<const Joint*>(&build.borrow(options.at("from")));
  if (joint == nullptr) {
    throw options.error("from", "'{}' is not a node of the class joint", options.get<std::string>("from"));
  }
  // A search that does not say follows the loss.
  if (options.find("topology") || build.name().starts_with("losses.")) {
    const bool is_monotonic = options.choice("topology", {"standard", "monotonic"}, "standard") == "monotonic";
    if (joint->is_monotonic_ == !is_monotonic) {
      throw options.error("topology", "differs from that of {}; all users of a joint need the same",
                          joint->topology_where_);
    }
    joint->is_monotonic_ = is_monotonic;
    joint->topology_where_ = options.where("topology");
  }
  return *joint;
}

Outputs Joint::forward(const Inputs& /*inputs*/, Context& /*context*/) const {
  throw InputError("'{}' is a joint, which only the loss `transducer` and `transducer_search` can read", path());
}

}  // namespace rtrain
