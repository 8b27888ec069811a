#include "config/named_files.h"

#include "base/input_files.h"
#include "config/evaluation.h"

namespace rtrain::config {
namespace {

// Other texts, such as a node's name, may be a file's name by chance.
bool key_names_files(std::string_view key) {
  return key.find("file") != std::string_view::npos || key == "path" || key == "vocab" ||
         key.starts_with("import_model");
}

// `rtrain prior` may write such a file anew, unless it also reads it.
bool reads_prior(const Tree& map) {
  const TreePtr name = map.find("class");
  return name && (name->text == "prior" || name->text == "subtract_prior");
}

void note_file_or_corpus_folder(const Path& path) {
  note_input_file(path);
  std::error_code no_folder;
  for (const auto& entry : std::filesystem::directory_iterator(path, no_folder)) {
    // As in a TranslationDataset.
    if (const std::string name = entry.path().filename(); name.starts_with("source.") || name.starts_with("target.")) {
      note_input_file(entry.path());
    }
  }
}

void note_files_below(const Bound& written, bool names_files) {
  const Bound bound = written.followed();
  const Tree& tree = *bound.tree;
  if (names_files && tree.kind == Tree::Kind::text) {
    try {
      note_file_or_corpus_folder(evaluate_path(bound, ""));
    } catch (const InputError&) {
      return;  // A template's placeholder, or a mistake that the key's reader will report.
    }
  }
  if (tree.kind == Tree::Kind::map && reads_prior(tree)) {
    return;
  }
  for (const auto& [key, child] : tree.children) {
    if (key != "labels") {
      note_files_below({child, bound.scope}, names_files || key_names_files(key));
    }
  }
}

}  // namespace

void note_named_files(const Bound& root) { note_files_below(root, false); }

}  // namespace rtrain::config
