#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/path.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

// The little of CLI11 that the commands need. Its header is slow to compile, so only command_line.cpp includes it.
namespace rtrain::cli {

// A handle to an option or a positional argument. Its functions can be chained.
class Argument {
 public:
  explicit Argument(CLI::Option* option) : option_(option) {}

  // What stands for the value in the help.
  Argument shown_as(const std::string& value_name) const;
  Argument required() const;
  Argument excludes(Argument other) const;
  Argument at_least(int64_t least) const;
  Argument between(int64_t least, int64_t most) const;
  Argument one_of(const std::vector<std::string>& words) const;
  // For a list: the option is repeated for each value, so a positional argument can follow it.
  Argument repeated() const;

 private:
  CLI::Option* option_;
};

// A handle to the program or one of its commands.
class Command {
 public:
  explicit Command(CLI::App* app) : app_(app) {}

  Command add_command(const std::string& name, const std::string& purpose) const;
  // `names` is "--output,-o", or a word in capitals for a positional argument. Parsing writes to `value`, whose type is
  // std::string, Path, int64_t, std::optional<int64_t>, or a std::vector of one of the first two.
  template <typename T>
  Argument add(const std::string& names, T& value, const std::string& help) const;
  void add_flag(const std::string& name, bool& value, const std::string& help) const;
  // A whole command line, for the end of the help.
  void show_example(const std::string& line) const;
  // The words that may follow "rtrain", "rtrain eval", "rtrain eval --format" and so on.
  std::map<std::string, std::vector<std::string>> completions() const;
  // What the command does. The function is kept for as long as the parser, so it can own the values.
  void on_run(std::function<void()> action) const;

 private:
  CLI::App* app_;
};

// Lets `add_commands` fill the program, and runs the command that the arguments name. Gives the exit status, which is
// 2 for a wrong command line. What the command throws passes through.
int run_command_line(int argc, char** argv, const std::function<void(Command program)>& add_commands);

}  // namespace rtrain::cli
