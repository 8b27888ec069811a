#include "graph/agreement.h"

#include <algorithm>
#include <unordered_map>

#include "base/notice.h"
#include "base/text.h"

namespace rtrain {
namespace {

struct LabelDifference {
  std::string example;
  // Whether a label has another number, so that the two are more than other names for the same things.
  bool renumbers = false;
};

bool is_special_label(const std::string& label) { return label.starts_with('<') && label.ends_with('>'); }

// Of two data keys, over the numbers that both have. Each model has its own end and blank, so special labels may
// differ.
std::optional<LabelDifference> compare_labels(const Edge& a, const Edge& b) {
  std::vector<int64_t> differing;
  for (int64_t id = 0; &a != &b && id < std::min(*a.spec.classes, *b.spec.classes); ++id) {
    const std::string left = a.spec.label_name(id), right = b.spec.label_name(id);
    if (left != right && !(is_special_label(left) && is_special_label(right))) {
      differing.push_back(id);
    }
  }
  if (differing.empty()) {
    return std::nullopt;
  }
  std::unordered_map<std::string, int64_t> ids_in_b;
  for (int64_t id = 0; id < *b.spec.classes; ++id) {
    ids_in_b.emplace(b.spec.label_name(id), id);
  }
  for (const int64_t id : differing) {
    const std::string label = a.spec.label_name(id);
    if (const auto found = ids_in_b.find(label); found != ids_in_b.end() && !is_special_label(label)) {
      return {
          {fmt::format("'{}' is label {} in '{}', but {} in '{}'", excerpt(label), id, a.name, found->second, b.name),
           true}};
    }
  }
  const int64_t id = differing.front();
  return {{fmt::format("label {} is '{}' in '{}', but '{}' in '{}'", id, excerpt(a.spec.label_name(id)), a.name,
                       excerpt(b.spec.label_name(id)), b.name)}};
}

// Finds the data key whose vocabulary a value is in. Each function gives null if that is not known.
class Vocabularies {
 public:
  explicit Vocabularies(const Graph& graph) {
    for (const Edge& edge : graph.edges()) {
      if (edge.spec.label_name) {
        of_labels_[edge.name] = &edge;
      } else if (edge.spec.search) {
        of_labels_[edge.name] = find(of_labels_, edge.spec.search->vocab_of);
      }
    }
    for (const Vertex& vertex : graph.vertices()) {
      if (dynamic_cast<const Decoder*>(vertex.node) != nullptr && embedded_by(vertex) != nullptr) {
        of_logits_.emplace(vertex.name(), embedded_by(vertex));
      } else if (vertex.loss && vertex.inputs.size() > 1 && of_labels(*vertex.inputs[1]) != nullptr) {
        of_logits_.emplace(vertex.inputs[0]->spec.origin, of_labels(*vertex.inputs[1]));
      }
    }
  }

  const Edge* of_labels(const Edge& edge) const { return find(of_labels_, edge.spec.origin); }
  // That of a decoder's own input, or else of the targets that the first loss pairs them with.
  const Edge* of_logits(const Edge& edge) const { return find(of_logits_, edge.spec.origin); }
  // That of the labels which the node has parameters for.
  const Edge* embedded_by(const Vertex& vertex) const {
    return vertex.inputs.empty() || vertex.module->all_parameters().empty() ? nullptr : of_labels(*vertex.inputs[0]);
  }

 private:
  using Keys = std::unordered_map<std::string, const Edge*>;

  static const Edge* find(const Keys& keys, const std::string& origin) {
    const auto found = keys.find(origin);
    return found != keys.end() ? found->second : nullptr;
  }

  Keys of_labels_;
  Keys of_logits_;
};

void check_search_labels(const Vertex& search, const Vocabularies& vocabularies) {
  // Each part of the search, with the data key of its vocabulary.
  std::vector<std::pair<std::string, const Edge*>> parts = {{"vocab_of", vocabularies.of_labels(*search.outputs[0])}};
  for (const Vertex* model : search.borrowed) {
    parts.emplace_back(fmt::format("the model '{}'", model->name()), vocabularies.embedded_by(*model));
  }
  for (const Edge* input : search.inputs) {
    if (std::ranges::count(search.borrowed, input, &Vertex::memory) == 0) {
      parts.emplace_back(fmt::format("the input '{}'", input->name),
                         input->spec.classes ? vocabularies.of_labels(*input) : vocabularies.of_logits(*input));
    }
  }
  std::erase_if(parts, [](const auto& part) { return part.second == nullptr; });
  for (const auto& [name, key] : parts) {
    const std::optional<LabelDifference> difference = compare_labels(*key, *parts[0].second);
    if (!difference) {
      continue;
    }
    const std::string text =
        fmt::format("{}: {} and {} have different vocabularies: {}", search.definition.options.setting().where(), name,
                    parts[0].first, difference->example);
    if (difference->renumbers) {
      throw InputError("{}; the parts of a search must number their labels alike", text);
    }
    warn_once("labels_differ", "{}", text);
  }
}

// Such a model still trains, and its scores are true.
void check_tied_labels(const Vertex& vertex, const Vocabularies& vocabularies) {
  for (const Vertex* lender : vertex.borrowed) {
    const Edge* own = vocabularies.embedded_by(vertex);
    const Edge* lent = vocabularies.embedded_by(*lender);
    if (const auto difference = own != nullptr && lent != nullptr ? compare_labels(*own, *lent) : std::nullopt) {
      warn_once("labels_differ", "{}: shares the embedding of '{}', whose vocabulary is another: {}",
                vertex.definition.options.where("embedding_of"), lender->name(), difference->example);
    }
  }
}

// For a loss, or a node such as sequence_score.
void check_paired_labels(const Vertex& vertex, const Vocabularies& vocabularies) {
  if (vertex.inputs.size() != 2) {
    return;
  }
  const Edge* scored = vocabularies.of_logits(*vertex.inputs[0]);
  const Edge* given = vocabularies.of_labels(*vertex.inputs[1]);
  if (const auto difference = scored != nullptr && given != nullptr ? compare_labels(*scored, *given) : std::nullopt) {
    warn_once("labels_differ", "{}: the logits '{}' and the labels '{}' have different vocabularies: {}",
              vertex.definition.options.setting().where(), vertex.inputs[0]->name, vertex.inputs[1]->name,
              difference->example);
  }
}

}  // namespace

void check_blanks(const Graph& graph) {
  std::multimap<std::string, BlankUse> trained;
  for (const Vertex& vertex : graph.vertices()) {
    if (vertex.loss && vertex.loss->trains() && !vertex.blanks.empty()) {
      trained.emplace(vertex.blanks[0].origin, vertex.blanks[0]);
    }
  }
  // Without a loss that trains the logits, the first reader sets the standard.
  std::map<std::string, BlankUse> first_read;
  for (const Vertex& vertex : graph.vertices()) {
    for (const BlankUse& blank : vertex.blanks) {
      const auto [first, last] = trained.equal_range(blank.origin);
      const bool has_loss = first != last;
      const BlankUse& standard = has_loss ? first->second : first_read.emplace(blank.origin, blank).first->second;
      if (blank.value == standard.value ||
          std::any_of(first, last, [&](const auto& entry) { return entry.second.value == blank.value; })) {
        continue;
      }
      const std::string text =
          fmt::format("{}: the blank of '{}' is label {} here, but {} at {}; give both the same blank_index",
                      blank.where, blank.origin, blank.value, standard.value, standard.where);
      if (has_loss && blank.is_default) {
        throw InputError("{}", text);
      }
      warn_once("blanks_differ", "{}", text);
    }
  }
}

void check_vocabularies(const Graph& graph) {
  const Vocabularies vocabularies(graph);
  for (const Vertex& vertex : graph.vertices()) {
    if (vertex.is_search()) {
      check_search_labels(vertex, vocabularies);
    } else {
      check_tied_labels(vertex, vocabularies);
      check_paired_labels(vertex, vocabularies);
    }
  }
}

}  // namespace rtrain
