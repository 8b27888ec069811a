#pragma once

#include <string>
#include <vector>

#include "cli/command_line.h"
#include "runtime/checkpoint_choice.h"
#include "runtime/config_source.h"

// What several commands have in common.
namespace rtrain::cli {

// A command with the arguments CONFIG and --set.
Command add_config_command(Command program, const std::string& name, const std::string& purpose, ConfigSource& source);
void add_assignments(Command command, std::vector<std::string>& assignments);
void add_checkpoint_choice(Command command, CheckpointChoice& choice);
// The present value of `dataset` is the default.
Argument add_dataset(Command command, std::string& dataset);
void add_format(Command command, std::string& format, const std::vector<std::string>& formats);
Argument add_output(Command command, Path& output, const std::string& help = "In place of standard output");

// For a command that does not train. A key is known once its owner has read it, so this lets training read its options
// too, and then refuses what nobody has read. Build the network first, or skip its options.
void reject_unknown_keys(const Setup& setup);

}  // namespace rtrain::cli
