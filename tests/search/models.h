#pragma once

#include <string>
#include <vector>

#include "search/hypotheses.h"
#include "support/network.h"
#include "support/scratch_folder.h"

namespace rtrain::test {

using Labels = std::vector<int32_t>;

Sequences sequences_of(const std::vector<Labels>& labels);
// Every sequence of the labels from `first` to 2, of at most this length.
std::vector<Labels> all_sequences(int32_t first, size_t max_length);

// Tiny models over the labels </s>, a and b, with the nodes that score the hypotheses `hyps` under each of them:
//   decoder, other: attention decoders     lm: a Transformer     rnn: an LSTM
//   ctc: logits with the blank last        ctc0: with the blank at 0
// NAME_score is the score of NAME. The files lm.arpa and prior.txt lie in ${folder}.
class TinyModels {
 public:
  // `nodes` are further lines under `network`, without indentation.
  explicit TinyModels(const std::string& nodes);

  // A batch with sources of these lengths, and the same list of hypotheses for each.
  static NamedSequences batch(const Lengths& sources, const std::vector<Labels>& list = {{}});
  // The same with a list for each source.
  static NamedSequences batch_of_lists(const Lengths& sources, const std::vector<std::vector<Labels>>& lists);

  std::vector<NBestList> search(const NamedSequences& batch, const std::string& name = "out", uint64_t seed = 0) const;

  const ScratchFolder& folder() const { return folder_; }
  const TestNetwork& network() const { return network_; }

 private:
  ScratchFolder folder_;
  TestNetwork network_;
};

// The same hypotheses in the same order, with close scores and parts.
void check_same(const NBestList& found, const NBestList& expected);

}  // namespace rtrain::test
