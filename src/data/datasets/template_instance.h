#pragma once

#include <optional>

#include "data/source.h"

namespace rtrain::datasets {

// The dataset that a template gives for some epochs, under the schema that the first such dataset has set.
class TemplateInstance {
 public:
  TemplateInstance(const Setting& filled_in, const OrderingOptions& handed_down, const std::optional<Schema>& schema);

  const Schema& schema() const { return schema_; }
  // `omissions` are those of the dataset around the template.
  CorpusPtr corpus(int64_t epoch, const std::vector<std::string>& omissions = {});
  Indices order(int64_t epoch, Shard worker) { return source_->order(epoch, worker); }

 private:
  SourcePtr source_;
  Schema schema_;
  CorpusCache cache_;
};

}  // namespace rtrain::datasets
