#include "data/datasets/pairing.h"

#include <algorithm>
#include <functional>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "data/provenance.h"
#include "data/recurring_warning.h"
#include "data/tag_index.h"

namespace rtrain::datasets {
namespace {

struct WantedTags {
  // For messages.
  std::string source;
  int64_t count;
  std::function<std::string(int64_t)> at;
};

// A tag that the member has several times.
struct Repeats {
  Indices in_member;
  Indices wanted_at{};
};

// If both sides have a tag equally often, the first goes with the first, and so on. Otherwise the member's last counts.
Indices find_tags(const WantedTags& wanted, NamedCorpus member, const std::string& where) {
  const TagIndex index(member.corpus);
  std::unordered_map<std::string, Repeats> repeated;
  std::string first_repeated;
  Indices indices(wanted.count);
  for (int64_t i = 0; i < wanted.count; ++i) {
    const std::string tag = wanted.at(i);
    auto repeats = repeated.find(tag);
    if (repeats == repeated.end()) {
      Indices found = index.find(tag);
      if (found.empty()) {
        throw InputError("{}: the member '{}' has no sequence '{}', which is in {}", where, member.name,
                         excerpt(tag, 200), wanted.source);
      }
      if (found.size() == 1) {
        indices[i] = found[0];
        continue;
      }
      first_repeated = repeated.empty() ? tag : first_repeated;
      repeats = repeated.emplace(tag, Repeats{std::move(found)}).first;
    }
    repeats->second.wanted_at.push_back(i);
  }
  bool all_are_even = true;
  for (const auto& [tag, repeats] : repeated) {
    const bool is_even = repeats.wanted_at.size() == repeats.in_member.size();
    all_are_even = all_are_even && is_even;
    for (size_t turn = 0; turn < repeats.wanted_at.size(); ++turn) {
      indices[repeats.wanted_at[turn]] = is_even ? repeats.in_member[turn] : repeats.in_member.back();
    }
  }
  if (!repeated.empty()) {
    warn_first_time("repeated_tags", where + member.name,
                    fmt::format("{}: the member '{}' repeats {} tags, such as '{}'; {}", where, member.name,
                                repeated.size(), excerpt(first_repeated, 200),
                                all_are_even ? "they are paired in the order in which they stand"
                                             : fmt::format("unless {} has a tag as often, its last sequence is taken",
                                                           wanted.source)));
  }
  return indices;
}

// Two corpora that pair up line by line.
class ParallelLines {
 public:
  struct Side {
    NamedCorpus member;
    const LineNumbering& numbering;
  };

  ParallelLines(Side lead, Side other, const std::string& where) : lead_(lead), other_(other), where_(where) {}

  // An empty line that is one half of a pair would shift all later pairs. Stray ones in a single file are harmless.
  void refuse_shifted_lines() const {
    const Indices& own = lead_.numbering.skipped;
    const Indices& others = other_.numbering.skipped;
    if (own == others ||
        (lead_.member.corpus.size() == other_.member.corpus.size() && (own.empty() || others.empty()))) {
      return;
    }
    const auto [left, right] = std::ranges::mismatch(own, others);
    const bool in_lead = right == others.end() || (left != own.end() && *left < *right);
    throw InputError(
        "{}: '{}' has an empty line after {} sequences and '{}' has none, so later lines may not pair up; remove it, "
        "or set skip_empty_lines: false in both",
        where_, (in_lead ? lead_ : other_).member.name, in_lead ? *left : *right,
        (in_lead ? other_ : lead_).member.name);
  }

  // A line too many in one file and one too few in the next leave the sum as it should be.
  void compare_files() const {
    const Lengths& own = lead_.numbering.file_sizes;
    const Lengths& others = other_.numbering.file_sizes;
    if (own.size() != others.size() || own.size() == 1 || own == others) {
      return;
    }
    const auto [left, right] = std::ranges::mismatch(own, others);
    const std::string problem =
        fmt::format("{}: file {} of '{}' has {} lines, but that of '{}' has {}", where_, left - own.begin() + 1,
                    lead_.member.name, *left, other_.member.name, *right);
    if (lead_.numbering.restarts && other_.numbering.restarts) {
      throw InputError("{}; they must pair up", problem);
    }
    warn_first_time("unpaired_sequences", where_ + other_.member.name, problem + ", so lines are paired across files");
  }

 private:
  Side lead_;
  Side other_;
  const std::string& where_;
};

}  // namespace

Pairing pair_with_lead(NamedCorpus lead, NamedCorpus member, const std::string& where) {
  const std::optional<LineNumbering> own = lead.corpus.provenance().numbering;
  const std::optional<LineNumbering> others = member.corpus.provenance().numbering;
  const bool by_position = own && others && own->tag_prefix == others->tag_prefix;
  const bool is_aligned =
      by_position && own->restarts == others->restarts && (!own->restarts || own->file_sizes == others->file_sizes);
  if (by_position) {
    const ParallelLines lines({lead, *own}, {member, *others}, where);
    if (own->restarts == others->restarts) {
      lines.refuse_shifted_lines();
    }
    lines.compare_files();
  }
  if (is_aligned && lead.corpus.size() == member.corpus.size()) {
    return {};
  }
  const WantedTags wanted{fmt::format("'{}'", lead.name), lead.corpus.size(),
                          [&](int64_t index) { return lead.corpus.tag(index); }};
  Pairing pairing{find_tags(wanted, member, where)};
  if (const std::optional<std::string> unused = describe_unused(member.corpus, pairing.indices)) {
    warn_first_time("unpaired_sequences", where + member.name,
                    fmt::format("{}: the member '{}' has more than the leading '{}', so the join leaves out {}", where,
                                member.name, lead.name, *unused));
  }
  return pairing;
}

Pairing pair_with_list(const std::vector<std::string>& tags, NamedCorpus member, const std::string& where) {
  return {find_tags({"seq_list_file", std::ssize(tags), [&](int64_t index) { return tags[index]; }}, member, where)};
}

}  // namespace rtrain::datasets
