#include <memory>

#include "cli/commands.h"
#include "cli/shared.h"
#include "data/dump.h"
#include "formats/output_guard.h"
#include "graph/network.h"
#include "runtime/setup.h"

namespace rtrain::cli {
namespace {

struct DumpArguments {
  ConfigSource config;
  std::string dataset = "train";
  int64_t epoch = 1;
  DumpRequest request;
};

void run_dump_dataset(const DumpArguments& arguments) {
  const DumpRequest& request = arguments.request;
  if ((request.batches || request.stats) && request.format != "text" && request.format != "jsonl") {
    throw InputError("--batches and --stats go with --format text or jsonl, not {}", request.format);
  }
  Setup setup(arguments.config, arguments.dataset);
  Dataset& dataset = setup.catalog.get(arguments.dataset);
  Network::skip_options(setup.config.root());
  reject_unknown_keys(setup);
  guard_output(request.output);
  dump_dataset(dataset, arguments.dataset == "train" ? setup.loading.train : setup.loading.evaluate,
               {.epoch = arguments.epoch, .rng = setup.rng("data"), .threads = setup.loading.threads}, request);
}

}  // namespace

void add_dump_dataset_command(Command program) {
  const auto arguments = std::make_shared<DumpArguments>();
  DumpRequest& request = arguments->request;
  const Command command =
      add_config_command(program, "dump-dataset", "Write an epoch of a dataset as training gets it", arguments->config);
  add_dataset(command, arguments->dataset);
  command.add("--epoch", arguments->epoch, "The epoch [1]").shown_as("N").at_least(1);
  command.add_flag("--batches", request.batches, "List the batches instead of the sequences");
  command.add_flag("--stats", request.stats, "Sum up lengths, padding and unknown words");
  command.add("--limit", request.limit, "Stop after this many").shown_as("N").at_least(0);
  add_output(command, request.output, "In place of standard output; gzipped if it ends in .gz");
  add_format(command, request.format, {"text", "jsonl", "text_dict", "hdf"});
  command.show_example("rtrain dump-dataset asr.yaml --dataset dev --limit 3");
  command.on_run([arguments] { run_dump_dataset(*arguments); });
}

}  // namespace rtrain::cli
