#include <algorithm>
#include <mutex>
#include <utility>

#include "base/located.h"
#include "data/datasets/classes.h"
#include "data/datasets/members.h"
#include "data/ordering.h"
#include "data/provenance.h"
#include "data/tag_index.h"
#include "formats/pickle.h"
#include "formats/text_file.h"

namespace rtrain::datasets {
namespace {

using Tags = std::vector<std::string>;

// Where one of the own keys comes from.
struct Feed {
  std::string key;
  size_t member;
  std::string member_key;
};

// What stays the same in every epoch.
struct Wiring {
  Schema schema;
  // Ordered by member.
  std::vector<Feed> feeds;
  size_t lead = 0;
  std::string where;
};

class MetaCorpus final : public Corpus {
 public:
  // `indices` has, for each member, the index there of each sequence.
  MetaCorpus(Wiring wiring, std::vector<CorpusPtr> members, std::vector<Indices> indices)
      : wiring_(std::move(wiring)), members_(std::move(members)), indices_(std::move(indices)) {}

  Schema schema() const override { return wiring_.schema; }
  int64_t size() const override { return std::ssize(indices_[0]); }
  std::string tag(int64_t index) const override { return lead().tag(indices_[wiring_.lead][index]); }

  double sort_key(int64_t index) const override {
    const std::scoped_lock lock(mutex_);
    if (lead_lengths_.empty()) {
      measure_lead();
    }
    return double(lead_lengths_[index]);
  }

  int64_t length(int64_t index, const std::string& key) const override {
    const Feed& feed = *std::ranges::find(wiring_.feeds, key, &Feed::key);
    return members_[feed.member]->length(indices_[feed.member][index], feed.member_key);
  }

  Example get(int64_t index, Rng& rng) const override {
    Example example{tag(index), {}};
    Example part;
    std::optional<size_t> read_member;
    for (const Feed& feed : wiring_.feeds) {
      if (read_member != feed.member) {
        Rng own = rng.derive(feed.member);
        part = members_[feed.member]->get(indices_[feed.member][index], own);
        read_member = feed.member;
      }
      example.data.emplace(feed.key, part.data.at(feed.member_key));
    }
    return example;
  }

 private:
  const Corpus& lead() const { return *members_[wiring_.lead]; }

  // This may read every sequence, so it is done once, and only for an ordering that sorts.
  void measure_lead() const {
    if (!lead().schema().contains("data")) {
      throw InputError("{}: sorting needs the key 'data' in the lead member; set seq_order_control_dataset instead",
                       wiring_.where);
    }
    Lengths lengths;
    lengths.reserve(size());
    for (const int64_t index : indices_[wiring_.lead]) {
      lengths.push_back(located([&] { return fmt::format("sequence '{}'", lead().tag(index)); },
                                [&] { return lead().length(index, "data"); }));
    }
    lead_lengths_ = std::move(lengths);
  }

  Wiring wiring_;
  std::vector<CorpusPtr> members_;
  std::vector<Indices> indices_;
  mutable std::mutex mutex_;
  mutable Lengths lead_lengths_;
};

std::vector<std::string> read_member_and_key(const Setting& setting) {
  if (!setting.is_list() || setting.items().size() != 2) {
    throw setting.error("must be [member, the member's key]");
  }
  return setting.as<std::vector<std::string>>();
}

Wiring read_wiring(const Options& options, const NamedMembers& members) {
  Wiring wiring;
  wiring.where = options.setting().where();
  const Options data_map = options.child("data_map");
  for (const std::string& key : data_map.keys()) {
    const Setting setting = data_map.at(key);
    const std::vector<std::string> pair = read_member_and_key(setting);
    const size_t member = members.index_of(pair[0], setting);
    wiring.schema.emplace(key, member_field(members.sources[member]->schema(), pair[1], setting));
    wiring.feeds.push_back({key, member, pair[1]});
  }
  if (wiring.feeds.empty()) {
    throw options.error("data_map", "needs at least one key");
  }
  std::ranges::sort(wiring.feeds, {}, &Feed::member);

  const auto behind_data = std::ranges::find(wiring.feeds, "data", &Feed::key);
  if (const std::optional<Setting> control = options.find("seq_order_control_dataset")) {
    wiring.lead = members.index_of(control->as<std::string>(), *control);
  } else if (behind_data != wiring.feeds.end()) {
    wiring.lead = behind_data->member;
  } else {
    throw options.error("data_map", "has no key 'data', so seq_order_control_dataset must name the member that leads");
  }
  return wiring;
}

// One list for all members, or one for each.
std::vector<Tags> read_tag_lists(const Setting& setting, const std::vector<std::string>& members) {
  std::vector<Tags> lists;
  if (setting.is_map()) {
    for (const std::string& member : members) {
      lists.push_back(read_tag_list(setting.options().path(member)));
    }
    return lists;
  }
  const auto file = setting.as<Path>();
  if (!is_pickle_name(file)) {
    return {read_tag_list(file)};
  }
  const Value pickled = read_pickle_file(file);
  if (!pickled.is_dict()) {
    return {located([&] { return file.string(); }, [&] { return pickled.as_strings(); })};
  }
  for (const std::string& member : members) {
    lists.push_back(located([&] { return file.string(); }, [&] { return pickled.at(member).as_strings(); }));
  }
  return lists;
}

class MetaDataset final : public Source {
 public:
  MetaDataset(const Options& options, const OrderingOptions& ordering)
      : members_(options, ordering), wiring_(read_wiring(options, members_)) {
    if (options.find("seq_order_control_dataset")) {
      ordering.only({}, "a MetaDataset with seq_order_control_dataset");
    } else {
      own_ordering_.emplace(members_.sources[wiring_.lead]->schema().contains("data") ? ordering
                                                                                      : ordering.unsorted_by_default());
    }
    if (const std::optional<Setting> setting = options.find("seq_list_file")) {
      tag_lists_ = read_tag_lists(*setting, members_.names);
      lists_where_ = setting->where();
      for (size_t member = 1; member < tag_lists_.size(); ++member) {
        if (tag_lists_[member].size() != tag_lists_[0].size()) {
          throw setting->error("lists {} tags for '{}', but {} for '{}'", tag_lists_[0].size(), members_.names[0],
                               tag_lists_[member].size(), members_.names[member]);
        }
      }
    }
    // A missing tag should show at once.
    MetaDataset::corpus(1);
  }

  Schema schema() const override { return wiring_.schema; }

  CorpusPtr corpus(int64_t epoch) override {
    const std::vector<CorpusPtr> corpora = corpora_of(members_.sources, epoch);
    return cache_.get(corpora, [&] {
      std::vector<Indices> indices;
      indices.reserve(corpora.size());
      for (size_t member = 0; member < corpora.size(); ++member) {
        const bool controls = member == wiring_.lead && !own_ordering_;
        indices.push_back(controls ? own_indices(*corpora[member]) : look_up(corpora, member));
      }
      return std::make_shared<MetaCorpus>(wiring_, corpora, std::move(indices));
    });
  }

  Indices order(int64_t epoch, Shard worker) override {
    if (!own_ordering_) {
      return members_.sources[wiring_.lead]->order(epoch, worker);
    }
    const CorpusPtr joined = corpus(epoch);
    return own_ordering_->apply(all_indices(joined->size()), *joined, epoch, worker);
  }

 private:
  const Tags* listed_tags(size_t member) const {
    return tag_lists_.empty() ? nullptr : &tag_lists_[tag_lists_.size() == 1 ? 0 : member];
  }

  // The order of the member in control is an order of this corpus too, so the two must agree index by index.
  Indices own_indices(const Corpus& lead) const {
    Indices indices = all_indices(lead.size());
    const Tags* listed = listed_tags(wiring_.lead);
    if (listed != nullptr && !std::ranges::equal(*listed, indices, {}, {}, [&](int64_t i) { return lead.tag(i); })) {
      throw InputError("{}: with seq_order_control_dataset, it must list all {} tags of '{}' in their corpus order",
                       lists_where_, lead.size(), members_.names[wiring_.lead]);
    }
    return indices;
  }

  // An empty line that is one half of a pair would shift all later pairs. Stray ones in a single file are harmless.
  void refuse_shifted_lines(const Corpus& lead, const Corpus& other, size_t member) const {
    const std::optional<Indices> own = lead.provenance().skipped_lines, others = other.provenance().skipped_lines;
    if (!own || !others || *own == *others || (lead.size() == other.size() && (own->empty() || others->empty()))) {
      return;
    }
    const auto [left, right] = std::ranges::mismatch(*own, *others);
    const bool in_lead = right == others->end() || (left != own->end() && *left < *right);
    throw InputError(
        "{}: '{}' has an empty line after {} sequences and '{}' has none, so later lines may not pair up; remove it, "
        "or set skip_empty_lines: false in both",
        wiring_.where, members_.names[in_lead ? wiring_.lead : member], in_lead ? *left : *right,
        members_.names[in_lead ? member : wiring_.lead]);
  }

  Indices look_up(const std::vector<CorpusPtr>& corpora, size_t member) const {
    const Corpus& lead = *corpora[wiring_.lead];
    const Tags* listed = listed_tags(member);
    if (listed == nullptr) {
      refuse_shifted_lines(lead, *corpora[member], member);
    }
    const TagIndex index(*corpora[member]);
    Indices indices(listed != nullptr ? std::ssize(*listed) : lead.size());
    for (int64_t i = 0; i < std::ssize(indices); ++i) {
      const std::string tag = listed != nullptr ? (*listed)[i] : lead.tag(i);
      const std::optional<int64_t> found = index.find(tag);
      if (!found) {
        throw InputError("{}: the member '{}' has no sequence '{}', which is in {}", wiring_.where,
                         members_.names[member], tag,
                         listed != nullptr ? "seq_list_file" : fmt::format("'{}'", members_.names[wiring_.lead]));
      }
      indices[i] = *found;
    }
    return indices;
  }

  NamedMembers members_;
  Wiring wiring_;
  // Nothing if the lead is in control.
  std::optional<Ordering> own_ordering_;
  std::vector<Tags> tag_lists_;
  std::string lists_where_;
  CorpusCache cache_;
};

}  // namespace

SourcePtr make_meta(const Options& options, const OrderingOptions& ordering) {
  return std::make_unique<MetaDataset>(options, ordering);
}

std::optional<Schema> describe_meta(const Options& options) {
  Schema schema;
  const Options data_map = options.child("data_map");
  for (const std::string& key : data_map.keys()) {
    const std::vector<std::string> pair = read_member_and_key(data_map.at(key));
    const std::optional<Schema> member = describe_member(options, pair[0]);
    if (!member) {
      return std::nullopt;
    }
    schema.emplace(key, member_field(*member, pair[1], data_map.at(key)));
  }
  return schema;
}

}  // namespace rtrain::datasets
