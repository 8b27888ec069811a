#include <cstdlib>
#include <string>

#include "base/error.h"
#include "base/log.h"
#include "cli/commands.h"
#include "distributed/rank_place.h"
#include "formats/descriptor.h"
#include "runtime/failure.h"

namespace rtrain::cli {
namespace {

// In the order of the help.
void add_commands(Command program) {
  add_train_command(program);
  add_forward_command(program);
  add_eval_command(program);
  add_import_command(program);
  add_export_command(program);
  add_prior_command(program);
  add_tune_command(program);
  add_vocab_command(program);
  add_dump_dataset_command(program);
  add_check_command(program);
  add_replay_command(program);
  add_checkpoint_command(program);
  add_report_command(program);
  add_schema_command(program);
  add_new_plugin_command(program);
  add_completion_command(program);
}

int fail(const std::string& message, int status) {
  log::set_status_line("");
  if (claim_failure()) {
    log::write(log::Level::error, message);
  }
  return status;
}

int run(int argc, char** argv) {
  try {
    return run_command_line(argc, argv, add_commands);
  } catch (const Exit& exit) {
    return exit.status;
  } catch (const RankLost& error) {
    return exit_after_lost_rank(error.what());
  } catch (const InputError& error) {
    return fail(error.what(), 2);
  } catch (const std::exception& error) {
    return fail(message_of(error), 1);
  }
}

}  // namespace
}  // namespace rtrain::cli

int main(int argc, char** argv) {
  rtrain::occupy_standard_streams();
  rtrain::report_file_size_limit_as_error();
  const int status = rtrain::cli::run(argc, argv);
  if (rtrain::has_abandoned_threads()) {
    std::_Exit(status);
  }
  return status;
}
