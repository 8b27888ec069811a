#include "data/input_dataset.h"

#include <algorithm>
#include <utility>

#include "base/located.h"
#include "base/text.h"
#include "data/corpus_lines.h"
#include "data/source.h"

namespace rtrain {
namespace {

class InputLines final : public Corpus {
 public:
  InputLines(const std::vector<std::string>& files, Field field)
      : field_(std::move(field)), lines_({files.begin(), files.end()}, false) {
    field_.dtype = DType::int32;
  }

  Schema schema() const override { return {{"data", field_}}; }
  int64_t size() const override { return lines_.size(); }
  std::string tag(int64_t index) const override { return fmt::format("line-{}", index); }
  double sort_key(int64_t index) const override { return double(lines_.trimmed_size(index)); }

  Example get(int64_t index, Rng& /*rng*/) const override {
    const std::string line = lines_[index];
    const auto encode = [&] { return field_.vocab->encode(field_.trims_text ? trim(line) : line, nullptr); };
    return {tag(index), {{"data", Array::of(located([&] { return lines_.where(index); }, encode))}}};
  }

 private:
  Field field_;
  CorpusLines lines_;
};

class InCorpusOrder final : public Dataset {
 public:
  explicit InCorpusOrder(Dataset& inner) : inner_(inner) {}

  Schema schema() const override { return inner_.schema(); }

  Epoch open(int64_t epoch, Shard shard) override {
    Epoch result = inner_.open(epoch, shard);
    std::ranges::sort(result.order);
    result.order.erase(std::unique(result.order.begin(), result.order.end()), result.order.end());
    return result;
  }

 private:
  Dataset& inner_;
};

}  // namespace

std::unique_ptr<Dataset> in_corpus_order(Dataset& inner) { return std::make_unique<InCorpusOrder>(inner); }

std::unique_ptr<Dataset> make_input_lines(const std::vector<std::string>& files, const Field& field) {
  if (field.vocab) {
    return make_ordered(std::make_shared<InputLines>(files, field), OrderingOptions());
  }
  throw InputError(
      "--input needs a vocabulary or audio options for the key 'data', but the config gives only {}; "
      "state extern_data.data.vocab or extern_data.data.audio, or use --dataset",
      describe(field));
}

}  // namespace rtrain
