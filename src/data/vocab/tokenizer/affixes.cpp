#include "data/vocab/tokenizer/stages.h"

namespace rtrain::tokenizer {
namespace {

int32_t read_token_id(const Part& part, int64_t num_tokens) {
  const int64_t id = part.number();
  return id >= 0 && id < num_tokens ? int32_t(id) : throw part.error(fmt::format("no token has the id {}", id));
}

// [token, id]
int32_t read_named_id(const Part& part, int64_t num_tokens) {
  const std::vector<Part> pair = part.items();
  return pair.size() == 2 ? read_token_id(pair[1], num_tokens) : throw part.error("expected a token and its id");
}

Affixes read_template(const Part& part, int64_t num_tokens) {
  Affixes affixes;
  int texts = 0;
  for (const Part& item : part["single"].items()) {
    if (item["Sequence"]) {
      ++texts;
      continue;
    }
    for (const Part& id : part["special_tokens"][item["SpecialToken"]["id"].text()]["ids"].items()) {
      (texts == 0 ? affixes.before : affixes.after).push_back(read_token_id(id, num_tokens));
    }
  }
  return texts == 1 ? affixes : throw part["single"].error("the template must hold the text once");
}

}  // namespace

Affixes read_affixes(const Part& part, int64_t num_tokens) {
  // The byte-level post-processor only moves offsets.
  if (!part || part["type"].text() == "ByteLevel") {
    return {};
  }
  const std::string type = part["type"].text();
  if (type == "Sequence") {
    Affixes all;
    for (const Part& step : part["processors"].items()) {
      const Affixes outer = read_affixes(step, num_tokens);
      all.before.insert(all.before.begin(), outer.before.begin(), outer.before.end());
      all.after.insert(all.after.end(), outer.after.begin(), outer.after.end());
    }
    return all;
  }
  if (type == "TemplateProcessing") {
    return read_template(part, num_tokens);
  }
  if (type == "BertProcessing" || type == "RobertaProcessing") {
    return {{read_named_id(part["cls"], num_tokens)}, {read_named_id(part["sep"], num_tokens)}};
  }
  throw part["type"].unsupported();
}

}  // namespace rtrain::tokenizer
