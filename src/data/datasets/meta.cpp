#include <algorithm>
#include <mutex>
#include <utility>

#include "base/located.h"
#include "base/notice.h"
#include "base/text.h"
#include "data/datasets/classes.h"
#include "data/datasets/members.h"
#include "data/datasets/pairing.h"
#include "data/ordering.h"
#include "data/provenance.h"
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
  MetaCorpus(Wiring wiring, std::vector<CorpusPtr> members, std::vector<Pairing> pairings, int64_t size,
             Provenance provenance)
      : wiring_(std::move(wiring)),
        members_(std::move(members)),
        pairings_(std::move(pairings)),
        size_(size),
        provenance_(std::move(provenance)) {}

  Schema schema() const override { return wiring_.schema; }
  int64_t size() const override { return size_; }
  std::string tag(int64_t index) const override { return lead().tag(pairings_[wiring_.lead][index]); }
  Provenance provenance() const override { return provenance_; }

  // This may read the sequence, so it is done once, and only for those that an ordering sorts.
  double sort_key(int64_t index) const override {
    const std::scoped_lock lock(mutex_);
    if (lead_lengths_.empty()) {
      if (!lead().schema().contains("data")) {
        throw InputError("{}: sorting needs the key 'data' in the lead member; set seq_order_control_dataset instead",
                         wiring_.where);
      }
      lead_lengths_.assign(size_, kUnmeasured);
    }
    if (lead_lengths_[index] == kUnmeasured) {
      const int64_t length = located([&] { return fmt::format("sequence '{}'", excerpt(tag(index), 200)); },
                                     [&] { return lead().length(pairings_[wiring_.lead][index], "data"); });
      lead_lengths_[index] = uint32_t(std::min<int64_t>(length, kUnmeasured - 1));
    }
    return lead_lengths_[index];
  }

  int64_t length(int64_t index, const std::string& key) const override {
    const Feed& feed = feed_of(key);
    return members_[feed.member]->length(pairings_[feed.member][index], feed.member_key);
  }

  std::vector<std::string> written_texts(int64_t index, const std::string& key) const override {
    const Feed& feed = feed_of(key);
    return members_[feed.member]->written_texts(pairings_[feed.member][index], feed.member_key);
  }

  std::optional<Placement> placement(int64_t index) const override {
    for (const Feed& feed : wiring_.feeds) {
      if (std::optional<Placement> found = members_[feed.member]->placement(pairings_[feed.member][index])) {
        return found;
      }
    }
    return std::nullopt;
  }

  Example get(int64_t index, Rng& rng) const override {
    Example example{tag(index), {}};
    Example part;
    std::optional<size_t> read_member;
    for (const Feed& feed : wiring_.feeds) {
      if (read_member != feed.member) {
        Rng own = rng.derive(feed.member);
        part = members_[feed.member]->get(pairings_[feed.member][index], own);
        read_member = feed.member;
      }
      example.data.emplace(feed.key, part.data.at(feed.member_key));
      if (const auto rate = part.sample_rates.find(feed.member_key); rate != part.sample_rates.end()) {
        example.sample_rates.emplace(feed.key, rate->second);
      }
    }
    return example;
  }

 private:
  static constexpr uint32_t kUnmeasured = UINT32_MAX;

  const Corpus& lead() const { return *members_[wiring_.lead]; }
  const Feed& feed_of(const std::string& key) const { return *std::ranges::find(wiring_.feeds, key, &Feed::key); }

  Wiring wiring_;
  std::vector<CorpusPtr> members_;
  std::vector<Pairing> pairings_;
  int64_t size_;
  Provenance provenance_;
  mutable std::mutex mutex_;
  mutable std::vector<uint32_t> lead_lengths_;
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
  for (size_t member = 0; member < members.names.size(); ++member) {
    if (member != wiring.lead && std::ranges::count(wiring.feeds, member, &Feed::member) == 0) {
      warn_once("no_effect", "{}: data_map takes no key from this member",
                options.child("datasets").where(members.names[member]));
    }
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

OrderingOptions handed_down(const Options& options, const OrderingOptions& ordering, const std::string& member) {
  const bool controls = options.maybe<std::string>("seq_order_control_dataset") == member;
  return controls ? ordering.for_members() : ordering.for_looked_up_member("MetaDataset");
}

class MetaDataset final : public Source {
 public:
  MetaDataset(const Options& options, const OrderingOptions& ordering)
      : members_(options, [&](const std::string& name) { return handed_down(options, ordering, name); }),
        wiring_(read_wiring(options, members_)) {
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
    return cache_.get(corpora, [&] { return join(corpora); });
  }

  Indices order(int64_t epoch, Shard worker) override {
    if (!own_ordering_) {
      return members_.sources[wiring_.lead]->order(epoch, worker);
    }
    return own_ordering_->apply_to_all(*corpus(epoch), epoch, worker);
  }

 private:
  const Tags* listed_tags(size_t member) const {
    return tag_lists_.empty() ? nullptr : &tag_lists_[tag_lists_.size() == 1 ? 0 : member];
  }

  CorpusPtr join(const std::vector<CorpusPtr>& corpora) const {
    const NamedCorpus lead{members_.names[wiring_.lead], *corpora[wiring_.lead]};
    std::vector<Pairing> pairings(corpora.size());
    Provenance provenance;
    for (size_t member = 0; member < corpora.size(); ++member) {
      const NamedCorpus own{members_.names[member], *corpora[member]};
      provenance.add_member(own.corpus.provenance());
      const Tags* listed = listed_tags(member);
      if (listed == nullptr) {
        pairings[member] = member == wiring_.lead ? Pairing{} : pair_with_lead(lead, own, wiring_.where);
      } else if (member == wiring_.lead && !own_ordering_) {
        require_corpus_order(*listed, lead);
      } else {
        pairings[member] = pair_with_list(*listed, own, wiring_.where);
        note_listed(pairings[member].indices, own, provenance);
      }
    }
    if (tag_lists_.empty()) {
      provenance.numbering = lead.corpus.provenance().numbering;
    }
    const int64_t size = tag_lists_.empty() ? lead.corpus.size() : std::ssize(tag_lists_[0]);
    return std::make_shared<MetaCorpus>(wiring_, corpora, std::move(pairings), size, std::move(provenance));
  }

  static void note_listed(const Indices& listed, NamedCorpus member, Provenance& provenance) {
    for (const int64_t index : listed) {
      provenance.content.add(index);
    }
    if (const std::optional<std::string> unused = describe_unused(member.corpus, listed)) {
      provenance.omissions.push_back(
          fmt::format("of the member '{}', seq_list_file leaves out {}", member.name, *unused));
    }
  }

  // The order of the member in control is an order of this corpus too, so the two must agree index by index.
  void require_corpus_order(const Tags& listed, NamedCorpus lead) const {
    if (!std::ranges::equal(listed, all_indices(lead.corpus.size()), {}, {},
                            [&](int64_t i) { return lead.corpus.tag(i); })) {
      throw InputError("{}: with seq_order_control_dataset, it must list all {} tags of '{}' in their corpus order",
                       lists_where_, lead.corpus.size(), lead.name);
    }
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
