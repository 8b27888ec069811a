#include "data/dump.h"

#include <limits>
#include <unordered_set>

#include "base/json.h"
#include "base/text.h"
#include "data/batcher.h"
#include "data/example_stream.h"
#include "data/example_text.h"
#include "data/hdf_example_writer.h"
#include "data/statistics.h"
#include "formats/literal.h"
#include "formats/output_file.h"

namespace rtrain {
namespace {

class Dump {
 public:
  Dump(Dataset& dataset, BatchingRules rules, const LoadRequest& load, const DumpRequest& request)
      : dataset_(dataset),
        schema_(dataset.schema()),
        request_(request),
        load_(load),
        limit_(request.limit.value_or(std::numeric_limits<int64_t>::max())),
        rules_(std::move(rules)) {}

  void statistics(OutputFile& output) {
    ExampleStream stream(dataset_, load_);
    EpochStatistics statistics(schema_);
    std::optional<Batcher> batcher;
    if (request_.batches || !rules_.batch_size.empty()) {
      batcher.emplace(rules_, schema_, stream.size());
    }
    for_each(stream, [&](PlacedExample& sequence) {
      statistics.add(sequence.example);
      if (batcher) {
        batcher->add(std::move(sequence));
        while (const std::optional<Batch> batch = batcher->pop()) {
          statistics.add(*batch);
        }
      }
    });
    if (batcher) {
      if (const std::optional<Batch> last = batcher->flush()) {
        statistics.add(*last);
      }
      statistics.set_dropped(batcher->num_dropped());
    }
    output.write(request_.format == "jsonl" ? to_json(statistics.to_value()) + '\n' : statistics.to_text());
  }

  void batches(OutputFile& output) {
    Loader loader(dataset_, rules_, load_);
    int64_t number = 0;
    for_each(loader, [&](const Batch& batch) {
      output.write(request_.format == "jsonl" ? as_json_line(batch, schema_) : as_text(batch, schema_, number++));
    });
  }

  void sequences(OutputFile& output) {
    ExampleStream stream(dataset_, load_);
    for_each(stream, [&](const PlacedExample& sequence) {
      output.write(request_.format == "jsonl" ? as_json_line(sequence.example, schema_)
                                              : as_text(sequence.example, schema_));
    });
  }

  void text_dict(OutputFile& output) {
    ExampleStream stream(dataset_, load_);
    const auto item = text_dict_item(schema_, *stream.epoch().corpus);
    std::unordered_set<std::string> tags;
    output.write("{\n");
    for_each(stream, [&](const PlacedExample& sequence) {
      const Example& example = sequence.example;
      if (!tags.insert(example.tag).second) {
        throw InputError("the seq tag '{}' comes twice, which a text dict cannot hold; use --format jsonl",
                         excerpt(example.tag, 200));
      }
      output.write(fmt::format("{}: {},\n", string_literal(example.tag), item(sequence)));
    });
    output.write("}\n");
  }

  void hdf() {
    ExampleStream stream(dataset_, load_);
    HdfExampleWriter writer(request_.output, schema_);
    for_each(stream, [&](const PlacedExample& sequence) { writer.add(sequence.example); });
    writer.commit();
  }

 private:
  template <typename Stream, typename Action>
  void for_each(Stream& stream, const Action& action) const {
    for (int64_t count = 0; count < limit_; ++count) {
      auto item = stream.next();
      if (!item) {
        return;
      }
      action(*item);
    }
  }

  Dataset& dataset_;
  Schema schema_;
  const DumpRequest& request_;
  LoadRequest load_;
  int64_t limit_;
  BatchingRules rules_;
};

}  // namespace

void dump_dataset(Dataset& dataset, const BatchingRules& rules, const LoadRequest& load, const DumpRequest& request) {
  Dump dump(dataset, rules, load, request);
  if (request.format == "hdf") {
    dump.hdf();
    return;
  }
  OutputFile output(request.output);
  if (request.stats) {
    dump.statistics(output);
  } else if (request.batches) {
    dump.batches(output);
  } else if (request.format == "text_dict") {
    dump.text_dict(output);
  } else {
    dump.sequences(output);
  }
  output.commit();
}

}  // namespace rtrain
