#pragma once

#include "cli/command_line.h"

// Each adds one command to the program, and has a file of its own.
namespace rtrain::cli {

void add_train_command(Command program);
void add_forward_command(Command program);
void add_eval_command(Command program);
void add_prior_command(Command program);
void add_tune_command(Command program);
void add_dump_dataset_command(Command program);
void add_check_command(Command program);
void add_vocab_command(Command program);
void add_replay_command(Command program);
void add_checkpoint_command(Command program);
void add_import_command(Command program);
void add_export_command(Command program);
void add_report_command(Command program);
void add_schema_command(Command program);
void add_new_plugin_command(Command program);
void add_completion_command(Command program);

}  // namespace rtrain::cli
