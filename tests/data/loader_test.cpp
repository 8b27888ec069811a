#include <algorithm>
#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <thread>

#include "data/ordering.h"
#include "data/workspace.h"
#include "formats/support.h"

namespace rtrain::test {
namespace {

using Purpose = BatchingRules::Purpose;

std::vector<Batch> batches_of(Dataset& dataset, const BatchingRules& rules, const LoadRequest& request = {}) {
  Loader loader(dataset, rules, request);
  std::vector<Batch> batches;
  while (std::optional<Batch> batch = loader.next()) {
    batches.push_back(std::move(*batch));
  }
  return batches;
}

bool same(std::span<const Batch> a, std::span<const Batch> b) {
  return std::ranges::equal(a, b, {}, &Batch::to_value, &Batch::to_value);
}

std::vector<Lengths> batch_lengths(const std::vector<Batch>& batches) {
  std::vector<Lengths> lengths(batches.size());
  std::ranges::transform(batches, lengths.begin(), [](const Batch& batch) { return batch.columns.at("data").lengths; });
  return lengths;
}

// Each sequence is one draw from its random stream. One of them may fail, or have the wrong type.
class Draws final : public Dataset {
 public:
  struct Sequences final : Corpus {
    Schema schema() const override { return {{"data", {.dtype = DType::int64}}}; }
    int64_t size() const override { return count; }
    std::string tag(int64_t index) const override { return fmt::format("draw-{}", index); }
    double sort_key(int64_t /*index*/) const override { return 1; }
    Example get(int64_t index, Rng& rng) const override {
      ++reads;
      if (index == failing) {
        throw InputError("broken on purpose");
      }
      const Array value = Array::of(std::vector{rng.between(0, int64_t{1} << 50)});
      return {tag(index), {{"data", index == mistyped ? value.cast(DType::float32) : value}}};
    }

    int64_t count = 1000;
    int64_t failing = -1;
    int64_t mistyped = -1;
    mutable std::atomic<int64_t> reads = 0;
  };

  Schema schema() const override { return sequences->schema(); }
  Epoch open(int64_t /*epoch*/, Shard /*shard*/) override { return {sequences, all_indices(sequences->count)}; }

  static BatchingRules ten_a_batch() {
    BatchingRules rules;
    rules.batch_size.all = 1000;
    rules.max_seqs = 10;
    return rules;
  }

  std::shared_ptr<Sequences> sequences = std::make_shared<Sequences>();
};

// Lengths 3, 1, 7, 0 and 2.
constexpr const char* kFive =
    "{class: StaticDataset, data: [{data: [1, 2, 3]}, {data: [4]}, {data: [1, 2, 3, 4, 5, 6, 7]}, {data: []}, "
    "{data: [8, 9]}]}";

TEST_CASE("threads change no batch, and a resume from any cursor gives the remaining ones") {
  const std::string rules = GENERATE(
      "batch_size: 50", "packed_batch_size: 37\nmax_seqs: 4", "batch_size: 30\nmin_seq_length: 6\nmax_seq_length: 15",
      "batch_size: 11\nchunking: '4:3'\nmin_chunk_size: 3", "batch_size: 1\nchunking: 9");
  CAPTURE(rules);
  Workspace workspace;
  Dataset& dataset = workspace.train(lines("seq_ordering: 'laplace:.20', partition_epoch: 2"), rules);
  LoadRequest request{.epoch = 4, .threads = 0};
  const std::vector<Batch> all = batches_of(dataset, workspace.rules(), request);
  REQUIRE(all.size() > 5);
  CHECK(std::ranges::is_sorted(all, std::less_equal{}, &Batch::progress));
  CHECK(all.back().progress < 1);

  for (size_t done = 0; done <= all.size(); ++done) {
    request.start = done == 0 ? Cursor{} : all[done - 1].next;
    request.threads = int64_t(done + 1) % 4;
    CHECK(same(batches_of(dataset, workspace.rules(), request), std::span(all).subspan(done)));
  }
}

TEST_CASE("a sequence's random stream depends on the key, epoch, shard and position, and not on threads") {
  Draws draws;
  const auto read = [&](const LoadRequest& request) { return batches_of(draws, Draws::ten_a_batch(), request); };
  const std::vector<Batch> plain = read({.threads = 0});

  CHECK(same(plain, read({.threads = 5})));
  CHECK(same(std::span(plain).subspan(71), read({.start = plain[70].next, .threads = 3})));
  CHECK_FALSE(same(plain, read({.epoch = 2})));
  CHECK_FALSE(same(plain, read({.shard = {1, 2}})));
  CHECK_FALSE(same(plain, read({.rng = Rng(1)})));
  CHECK_FALSE(plain[0].example(0).data == plain[0].example(1).data);
}

TEST_CASE("a late resume reads nothing that lies before it") {
  Draws draws;
  CHECK(batches_of(draws, Draws::ten_a_batch(), {.start = {.position = 993}}).size() == 1);
  CHECK(draws.sequences->reads == 7);
  CHECK_REFUSED(batches_of(draws, Draws::ten_a_batch(), {.start = {.position = 1001}}), "has the data changed");
}

TEST_CASE("a failure comes in its place with the seq tag, after all whole batches before it") {
  Draws draws;
  const bool mistyped = GENERATE(false, true);
  (mistyped ? draws.sequences->mistyped : draws.sequences->failing) = 530;
  Loader loader(draws, Draws::ten_a_batch(), {.threads = GENERATE(0, 1, 4)});
  for (int batch = 0; batch < 53; ++batch) {
    REQUIRE(loader.next());
  }
  CHECK_THROWS_MATCHES(loader.next(), SequenceError,
                       Catch::Matchers::MessageMatches(Catch::Matchers::StartsWith("sequence 'draw-530'")));
  CHECK_REFUSED(loader.next(), mistyped ? "is float32 [1], but the dataset declares int64 [time]" : "on purpose");
}

TEST_CASE("a loader reads only a little ahead, and can be dropped at any point") {
  Draws draws;
  draws.sequences->count = 100'000;
  {
    Loader loader(draws, Draws::ten_a_batch(), {.threads = GENERATE(1, 4)});
    for (int batch = GENERATE(0, 1, 30); batch > 0; --batch) {
      REQUIRE(loader.next());
    }
    // Until the readers come to rest.
    for (int64_t before = -1; before != draws.sequences->reads;) {
      before = draws.sequences->reads;
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  CHECK(draws.sequences->reads < 1200);
}

TEST_CASE("an empty epoch ends at once, and stays ended") {
  Draws draws;
  draws.sequences->count = 0;
  Loader loader(draws, Draws::ten_a_batch(), {.threads = GENERATE(0, 3)});
  CHECK_FALSE(loader.next());
  CHECK_FALSE(loader.next());
}

TEST_CASE("batch_size counts padded frames and packed_batch_size real ones") {
  Workspace workspace;
  const auto lengths = [&](const std::string& rules, Purpose purpose = Purpose::train) {
    Dataset& dataset = workspace.train(kFive, rules);
    return batch_lengths(batches_of(dataset, workspace.rules(purpose)));
  };
  using Batches = std::vector<Lengths>;

  CHECK(lengths("batch_size: 9") == Batches{{3, 1}, {7}, {0, 2}});
  CHECK(lengths("packed_batch_size: 9") == Batches{{3, 1}, {7, 0, 2}});
  CHECK(lengths("batch_size: 9\npacked_batch_size_dev: 11", Purpose::evaluate) == Batches{{3, 1, 7, 0}, {2}});
  CHECK(lengths("batch_size: 1\nbatch_size_train: 99\nmax_seq_length: 0") == Batches{{3, 1, 7, 0, 2}});
  CHECK(lengths("batch_size: 99\nchunking: [3, 2]") == Batches{{3, 1, 1, 3, 3, 3, 1, 2}});
  CHECK(lengths("batch_size: 99\nchunking: 2\nmax_seq_length: 2", Purpose::forward) == Batches{{3, 1, 7, 0, 2}});
  CHECK(lengths("batch_size: {classes: 9}", Purpose::forward) == Batches{{3, 1}, {7}, {0, 2}});

  CHECK_REFUSED(lengths(""), "batches need batch_size");
  CHECK_REFUSED(lengths("batch_size: 9\npacked_batch_size: 9"), "stands in place of batch_size");
  CHECK_REFUSED(lengths("batch_size: {classes: 9}"), "no key 'classes'");
  CHECK_REFUSED(lengths("batch_size: 9\nmax_seq_length: {dat: 9}"), "no key 'dat'");
  CHECK_REFUSED(lengths("batch_size: 9\nchunking: '4:0'"), "SIZE:STEP");
  CHECK_REFUSED(lengths("batch_size: 9\nchunking: [4, {data: 2}]"), "same keys");
}

TEST_CASE("filtered sequences and those without a chunk are counted") {
  Workspace workspace;
  Dataset& dataset = workspace.train(kFive, "batch_size: 99\nmax_seq_length: 6\nchunking: 2\nmin_chunk_size: 2");
  Loader loader(dataset, workspace.rules(), {});
  CHECK(loader.next()->tags == Tags{"seq-0", "seq-4"});
  CHECK(loader.num_sequences() == 5);
  CHECK(loader.num_dropped() == 3);
}

TEST_CASE("keys that give different numbers of chunks name the sequence") {
  Workspace workspace;
  Dataset& dataset =
      workspace.train("{class: StaticDataset, data: [{a: [1, 2, 3], b: [1]}]}", "batch_size: 9\nchunking: 2");
  CHECK_REFUSED(batches_of(dataset, workspace.rules()), "sequence 'seq-0': chunking cuts 'a' (length 3) into 2");
}

TEST_CASE("a batch can be cut up and stored, strings included") {
  Batch batch{.tags = {"a", "b", "c"}, .corpus_indices = {5, 0, 2}, .columns = {}, .next = {4, 1}, .progress = 0.25};
  batch.columns["data"] = {Array::of(std::vector<float>{1, 2, 3, 4, 5, 6}, {3, 2}), {2, 0, 1}};
  batch.columns["raw"] = {Array::of(Tags{"x", "", "z"}), {1, 1, 1}};

  const Batch stored = Batch::from_value(batch.select(Indices{2, 1}).to_value());
  CHECK(stored.tags == Tags{"c", "b"});
  CHECK(stored.corpus_indices == Indices{2, 0});
  CHECK(stored.example(0).data == batch.example(2).data);
  CHECK(stored.example(1).data == batch.example(1).data);
  CHECK(batch.select({}).columns.at("data").values.shape() == Shape{0, 2});

  batch.columns["data"].lengths[1] = 1;
  CHECK_REFUSED(Batch::from_value(batch.to_value()), "do not fit");
}

}  // namespace
}  // namespace rtrain::test
