#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "checkpoint/run_folder.h"
#include "support/scratch_folder.h"

namespace rtrain {

TEST_CASE("the clean-up keeps the highest BLEU, and never prefers NaN") {
  const Cleanup cleanup{.keep_last = 1, .keep_best = 1, .keep = std::vector<int64_t>{}};
  History history;
  for (const double bleu : {std::nan(""), 30.0, 10.0, 20.0}) {
    history[std::ssize(history) + 1] = {1.0, {{"dev_bleu", bleu}}, {}};
  }
  CHECK(cleanup.epochs_to_delete({1, 2, 3, 4}, history, {"", {"dev_bleu"}}) == std::set<int64_t>{1, 3});
}

TEST_CASE("a run folder tells its own files from those of a longer prefix") {
  const test::ScratchFolder folder;
  for (const char* name : {"epoch.001.pt", "epoch.1000.pt", "epoch.002.pt.tmp", "epoch.big.003.pt", "epoch.004.opt.pt",
                           "epoch.005.step-17.state", "epoch.005.step-18.rank-1.state"}) {
    folder.write(name, "");
  }
  const RunFolder run(folder.path() / "epoch");
  CHECK(run.epochs_with_model() == std::set<int64_t>{1, 1000});
  CHECK(run.epochs_with_optimizer() == std::set<int64_t>{4});
  CHECK((run.states() == std::set<StepPoint>{{5, 17}}));
}

}  // namespace rtrain
