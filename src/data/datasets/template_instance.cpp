#include "data/datasets/template_instance.h"

#include "data/joined_corpus.h"

namespace rtrain::datasets {

TemplateInstance::TemplateInstance(const Setting& filled_in, const OrderingOptions& handed_down,
                                   const std::optional<Schema>& schema) {
  const Options options = filled_in.options();
  source_ = make_source(options, handed_down);
  options.reject_unread();
  schema_ = schema.value_or(source_->schema());
  // The network is built by now, so the types stay; this only refuses other keys, dims and labels.
  common_schema(schema_, source_->schema(), filled_in.where());
}

CorpusPtr TemplateInstance::corpus(int64_t epoch, const std::vector<std::string>& omissions) {
  const std::vector<CorpusPtr> inner{source_->corpus(epoch)};
  return cache_.get(inner, [&] {
    return std::make_shared<JoinedCorpus>(inner, schema_, std::vector<JoinedCorpus::KeyMap>{}, omissions);
  });
}

}  // namespace rtrain::datasets
