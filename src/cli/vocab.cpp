#include <fmt/ranges.h>

#include <algorithm>
#include <memory>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/shared.h"
#include "data/catalog.h"
#include "data/vocab/training.h"
#include "formats/output_file.h"
#include "formats/output_guard.h"
#include "runtime/classes.h"

namespace rtrain::cli {
namespace {

struct VocabArguments {
  ConfigSource config;
  std::string dataset = "train";
  std::vector<std::string> keys;
  vocab::VocabularyRequest request;
  Path output;
};

std::vector<std::string> text_keys(const VocabArguments& arguments, const Schema& schema) {
  std::vector<std::string> all;
  for (const auto& [key, field] : schema) {
    if (field.vocab) {
      all.push_back(key);
    }
  }
  // A corpus of recordings without `targets` has its texts under this key.
  const std::vector<std::string> usual = all.empty() && schema.contains("raw") ? std::vector<std::string>{"raw"} : all;
  for (const std::string& key : arguments.keys) {
    if (std::ranges::count(usual, key) == 0) {
      throw InputError("--key {}: the keys of {} that hold text are {}", key, arguments.dataset,
                       fmt::join(usual, ", "));
    }
  }
  return arguments.keys.empty() ? usual : arguments.keys;
}

void run_vocab(const VocabArguments& arguments) {
  guard_output(arguments.output);
  // The config may already name the file that is about to be made.
  stand_in_for_vocabularies();
  const Config config = with_plugins_loaded(Config::load(arguments.config.file, arguments.config.assignments));
  const CorpusPtr corpus = Catalog(config).open_bare(arguments.dataset)->open(1, {}).corpus;
  const std::vector<std::string> keys = text_keys(arguments, corpus->schema());

  const auto texts = [&](const std::function<void(std::string_view)>& visit) {
    int64_t count = 0;
    for (int64_t index = 0; index < corpus->size(); ++index) {
      for (const std::string& key : keys) {
        for (const std::string& text : corpus->written_texts(index, key)) {
          visit(replace_invalid_utf8(text));
          ++count;
        }
      }
    }
    if (count == 0) {
      throw InputError("{} has no texts to make a vocabulary from", arguments.dataset);
    }
    log::info("read {} texts of the key {} in {}", count, fmt::join(keys, " and "), arguments.dataset);
  };
  const vocab::MadeVocabulary made = vocab::train_vocabulary(texts, arguments.request);
  OutputFile file(arguments.output);
  file.write(made.file_content);
  file.commit();
  log::info("wrote {} labels; a config names them as {{{}}}", made.size,
            fmt::format(fmt::runtime(made.options), to_json(arguments.output.string())));
}

}  // namespace

void add_vocab_command(Command program) {
  const auto arguments = std::make_shared<VocabArguments>();
  vocab::VocabularyRequest& request = arguments->request;
  const Command command =
      add_config_command(program, "vocab", "Make a vocabulary from a dataset's text", arguments->config);
  add_dataset(command, arguments->dataset);
  command.add("--key", arguments->keys, "Take only the text of this data key; may be given many times")
      .shown_as("KEY")
      .repeated();
  command.add("--type", request.type, "Its labels; unigram and bpe are SentencePiece's subwords")
      .one_of({"words", "characters", "unigram", "bpe"})
      .required();
  command.add("--size", request.size, "The most labels").shown_as("N").at_least(4);
  command.add("--min-count", request.least_count, "Leave out rarer words or characters [1]").shown_as("N").at_least(1);
  add_output(command, arguments->output, "The file to write").required();
  command.show_example("rtrain vocab asr.yaml --type unigram --size 500 --output pieces.model");
  command.on_run([arguments] { run_vocab(*arguments); });
}

}  // namespace rtrain::cli
