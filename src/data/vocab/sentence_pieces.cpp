#include <sentencepiece_processor.h>

#include "base/content_kind.h"
#include "base/notice.h"
#include "base/text.h"
#include "config/options.h"
#include "data/vocab/file_cache.h"
#include "data/vocab/piece_sampler.h"
#include "data/vocab/subwords.h"
#include "data/vocab/table_vocabulary.h"
#include "formats/input_stream.h"

namespace rtrain::vocab {
namespace {

// The library's bound.
constexpr int64_t kLongestNbest = 512;

struct Model {
  explicit Model(const Path& file) {
    const FileBytes bytes(file);
    if (!processor.LoadFromSerializedProto(bytes.view()).ok()) {
      if (kind_of_bytes(bytes.view()) != "a SentencePiece model") {
        refuse_known_kind(bytes.view(), file.native(), "a SentencePiece model");
      }
      throw InputError("{}: not a SentencePiece model, or cut off; give the .model file of spm_train", file);
    }
  }

  sentencepiece::SentencePieceProcessor processor;
};

std::optional<int32_t> if_defined(int id) { return id >= 0 ? std::optional(id) : std::nullopt; }

class SentencePieces final : public Vocabulary {
 public:
  explicit SentencePieces(const Options& options)
      : model_(load_shared<Model>(options.path("model_file"))),
        added_bos_(read_added(options, "add_bos", bos_id())),
        added_eos_(read_added(options, "add_eos", eos_id())) {
    read_sampling(options);
  }

  int64_t size() const override { return processor().GetPieceSize(); }
  std::string label(int64_t id) const override {
    return has(id) ? processor().IdToPiece(int(id)) : fmt::format("<{}>", id);
  }

  std::vector<int32_t> encode(std::string_view text, Rng* rng) const override {
    std::vector<int32_t> ids;
    if (sampler_ && rng != nullptr) {
      ids = sampler_->sample(text, *rng);
    } else if (const auto status = processor().Encode(text, &ids); !status.ok()) {
      throw InputError("SentencePiece cannot encode '{}': {}", excerpt(text), status.message());
    }
    if (added_bos_) {
      ids.insert(ids.begin(), *added_bos_);
    }
    if (added_eos_) {
      ids.push_back(*added_eos_);
    }
    return ids;
  }

  std::string decode(std::span<const int32_t> ids) const override {
    // The decoder writes a piece that it does not know as it stands.
    std::vector<std::string> pieces;
    pieces.reserve(ids.size());
    for (const int32_t id : ids) {
      pieces.push_back(label(id));
    }
    return processor().DecodePieces(pieces);
  }

  std::span<const int32_t> without_affixes(std::span<const int32_t> ids) const override {
    ids = ids.subspan(!ids.empty() && ids.front() == added_bos_ ? 1 : 0);
    return ids.first(ids.size() - (!ids.empty() && ids.back() == added_eos_ ? 1 : 0));
  }

  bool draws() const override { return sampler_.has_value(); }
  std::optional<int32_t> unknown_id() const override { return if_defined(processor().unk_id()); }
  std::optional<int32_t> bos_id() const override { return if_defined(processor().bos_id()); }
  std::optional<int32_t> eos_id() const override { return if_defined(processor().eos_id()); }

 private:
  const sentencepiece::SentencePieceProcessor& processor() const { return model_->processor; }
  bool has(int64_t id) const { return id >= 0 && id < size(); }

  static std::optional<int32_t> read_added(const Options& options, std::string_view key, std::optional<int32_t> id) {
    if (!options.get(key, false)) {
      return std::nullopt;
    }
    if (!id) {
      throw options.error(key, "the model has no such label");
    }
    return id;
  }

  void read_sampling(const Options& options) {
    const bool enabled = options.get("enable_sampling", false);
    const double alpha = options.get("alpha", 0.1);
    const int64_t nbest_size = options.get("nbest_size", -1);
    if (!enabled) {
      if (options.find("alpha") || options.find("nbest_size")) {
        warn_once("no_effect", "{}: alpha and nbest_size have no effect without it", options.where("enable_sampling"));
      }
      return;
    }
    if (nbest_size == 0 || nbest_size == 1 || nbest_size > kLongestNbest) {
      throw options.error("nbest_size", "sampling needs 2 to {}, or -1 for all segmentations; found {}", kLongestNbest,
                          nbest_size);
    }
    try {
      sampler_.emplace(processor(), alpha, nbest_size);
    } catch (const InputError& error) {
      throw options.error("enable_sampling", "{}", error.what());
    }
    if (!sampler_->is_unigram() && nbest_size != -1) {
      warn_once("no_effect", "{}: has no effect with a BPE model", options.where("nbest_size"));
    }
    if (!(alpha >= 0) || (!sampler_->is_unigram() && alpha > 1)) {
      throw options.error("alpha", "expected 0 or more, and for a BPE model a probability of at most 1; found {}",
                          alpha);
    }
  }

  std::shared_ptr<const Model> model_;
  std::optional<int32_t> added_bos_;
  std::optional<int32_t> added_eos_;
  std::optional<PieceSampler> sampler_;
};

// The model cuts the text, and a table of its own numbers the pieces, as in Marian and fairseq.
class RenumberedPieces final : public TableVocabulary {
 public:
  explicit RenumberedPieces(const Options& options)
      : TableVocabulary(TableSettings::read(options, TableSettings::read_table(options), "<unk>")),
        model_(load_shared<Model>(options.path("model_file"))) {}

  std::string decode(std::span<const int32_t> ids) const override {
    std::vector<std::string> pieces;
    for (const int32_t id : ids) {
      if (id != unknown_id() && id != eos_id() && id != bos_id()) {
        pieces.push_back(label(id));
      }
    }
    // The decoder leaves the mark for a space in a piece of the other language's model.
    const std::string text = model_->processor.DecodePieces(pieces);
    std::string spaced;
    for (const std::string_view character : split_code_points(text)) {
      spaced += character == "\u2581" ? " " : character;
    }
    return std::string(trim(spaced));
  }

 private:
  void append_ids(std::string_view text, Rng*, std::vector<int32_t>& ids) const override {
    // A multilingual model is told the target language by a first label such as >>deu<<.
    if (const size_t end = text.find("<<"); text.starts_with(">>") && end != std::string_view::npos) {
      ids.push_back(id_of(text.substr(0, end + 2)));
      text.remove_prefix(end + 2);
    }
    for (const std::string& piece : model_->processor.EncodeAsPieces(text)) {
      ids.push_back(id_of(piece));
    }
  }

  std::shared_ptr<const Model> model_;
};

}  // namespace

VocabularyPtr make_sentence_pieces(const Options& options) {
  if (options.find("vocab_file")) {
    return std::make_shared<RenumberedPieces>(options);
  }
  return std::make_shared<SentencePieces>(options);
}

}  // namespace rtrain::vocab
