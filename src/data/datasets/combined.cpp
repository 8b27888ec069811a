#include <algorithm>

#include "data/datasets/classes.h"
#include "data/datasets/members.h"
#include "data/fingerprint.h"
#include "data/joined_corpus.h"
#include "data/ordering.h"
#include "data/shuffle.h"

namespace rtrain::datasets {
namespace {

using Method = Arrangement::Method;

// For each place of the joined orders, its member.
Indices members_in_a_row(const std::vector<Indices>& orders) {
  Indices members;
  for (size_t member = 0; member < orders.size(); ++member) {
    members.insert(members.end(), orders[member].size(), int64_t(member));
  }
  return members;
}

// Always the member that is least far through its epoch with its next sequence.
Indices members_interleaved(const std::vector<Indices>& orders) {
  std::vector<std::pair<double, int64_t>> turns;
  for (size_t member = 0; member < orders.size(); ++member) {
    for (size_t taken = 1; taken <= orders[member].size(); ++taken) {
      turns.emplace_back(double(taken) / double(orders[member].size()), member);
    }
  }
  std::ranges::sort(turns);
  Indices members(turns.size());
  std::ranges::transform(turns, members.begin(), [](const auto& turn) { return turn.second; });
  return members;
}

// Lets each place take the next sequence of its member.
Indices take_in_turn(Indices places, const std::vector<Indices>& orders) {
  std::vector<size_t> taken(orders.size());
  for (int64_t& place : places) {
    const int64_t member = place;
    place = orders[member][taken[member]++];
  }
  return places;
}

// Reads a member's entry of `data_map`, and adds the keys that it feeds to `schema`.
JoinedCorpus::KeyMap add_member_keys(const Options& keys, const Schema& member, Schema& schema) {
  JoinedCorpus::KeyMap key_map;
  for (const std::string& member_key : keys.keys()) {
    const Setting setting = keys.at(member_key);
    const auto key = setting.as<std::string>();
    const Field field = member_field(member, member_key, setting);
    Field& own = schema.emplace(key, field).first->second;
    const std::optional<Field> common = common_field(own, field);
    if (!common) {
      throw setting.error("is {}, but another member makes '{}' {}", describe(field), key, describe(own));
    }
    check_same_labels(field, setting.where() + ": this key", own, "another member");
    own = *common;
    if (!key_map.emplace(key, member_key).second) {
      throw setting.error("this member already feeds the key '{}'", key);
    }
  }
  return key_map;
}

class CombinedDataset final : public Source {
 public:
  CombinedDataset(const Options& options, const OrderingOptions& ordering)
      : members_(options, [&](const std::string&) { return ordering.for_members(); }),
        key_maps_(members_.names.size()),
        ordering_(ordering, true) {
    if (ordering_.method() == Method::interleave && (ordering_.partitions() > 1 || ordering_.repeats() > 1)) {
      throw ordering.find("seq_ordering")
          ->error("interleave goes with neither partition_epoch nor repeat_epoch; state them on the members");
    }
    const Options data_map = options.child("data_map");
    for (const std::string& name : data_map.keys()) {
      const size_t member = members_.index_of(name, data_map.at(name));
      key_maps_[member] = add_member_keys(data_map.child(name), members_.sources[member]->schema(), schema_);
    }
    for (size_t member = 0; member < key_maps_.size(); ++member) {
      if (key_maps_[member].empty()) {
        throw options.error("data_map", "takes no key from the member '{}'", members_.names[member]);
      }
    }
  }

  Schema schema() const override { return schema_; }

  CorpusPtr corpus(int64_t epoch) override {
    const std::vector<CorpusPtr> parts = corpora_of(members_.sources, epoch);
    return cache_.get(parts, [&] { return std::make_shared<JoinedCorpus>(parts, schema_, key_maps_); });
  }

  Indices order(int64_t epoch, Shard worker) override {
    const std::vector<Indices> orders = joined_orders(members_.sources, epoch, {});
    Indices places = ordering_.method() == Method::interleave ? members_interleaved(orders) : members_in_a_row(orders);
    if (ordering_.method() == Method::random_dataset) {
      python_shuffle(places, ordering_.seed(epoch));
    }
    return ordering_.apply(take_in_turn(std::move(places), orders), *corpus(epoch), epoch, worker);
  }

 private:
  NamedMembers members_;
  std::vector<JoinedCorpus::KeyMap> key_maps_;
  Ordering ordering_;
  Schema schema_;
  CorpusCache cache_;
};

}  // namespace

SourcePtr make_combined(const Options& options, const OrderingOptions& ordering) {
  return std::make_unique<CombinedDataset>(options, ordering);
}

std::optional<Schema> describe_combined(const Options& options) {
  Schema schema;
  const Options data_map = options.child("data_map");
  for (const std::string& name : data_map.keys()) {
    const std::optional<Schema> member = describe_member(options, name);
    if (!member) {
      return std::nullopt;
    }
    add_member_keys(data_map.child(name), *member, schema);
  }
  return schema;
}

}  // namespace rtrain::datasets
