#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <limits>

#include "base/version.h"

namespace rtrain::cli {

Argument Argument::shown_as(const std::string& value_name) const { return Argument(option_->type_name(value_name)); }

Argument Argument::required() const { return Argument(option_->required()); }

Argument Argument::excludes(Argument other) const { return Argument(option_->excludes(other.option_)); }

Argument Argument::at_least(int64_t least) const { return between(least, std::numeric_limits<int64_t>::max()); }

Argument Argument::between(int64_t least, int64_t most) const {
  return Argument(option_->check(CLI::Range(least, most).description("")));
}

Argument Argument::one_of(const std::vector<std::string>& words) const {
  return Argument(option_->check(CLI::IsMember(words)));
}

Argument Argument::repeated() const { return Argument(option_->allow_extra_args(false)); }

Command Command::add_command(const std::string& name, const std::string& purpose) const {
  return Command(app_->require_subcommand(1)->add_subcommand(name, purpose));
}

template <typename T>
Argument Command::add(const std::string& names, T& value, const std::string& help) const {
  return Argument(app_->add_option(names, value, help)->type_name(""));
}

template Argument Command::add(const std::string&, std::string&, const std::string&) const;
template Argument Command::add(const std::string&, Path&, const std::string&) const;
template Argument Command::add(const std::string&, int64_t&, const std::string&) const;
template Argument Command::add(const std::string&, std::optional<int64_t>&, const std::string&) const;
template Argument Command::add(const std::string&, std::vector<std::string>&, const std::string&) const;
template Argument Command::add(const std::string&, std::vector<Path>&, const std::string&) const;

void Command::add_flag(const std::string& name, bool& value, const std::string& help) const {
  app_->add_flag(name, value, help);
}

void Command::show_example(const std::string& line) const { app_->footer("Example:\n" + line); }

std::map<std::string, std::vector<std::string>> Command::completions() const {
  std::string own = app_->get_name();
  for (const CLI::App* parent = app_->get_parent(); parent != nullptr; parent = parent->get_parent()) {
    own.insert(0, parent->get_name() + " ");
  }
  std::map<std::string, std::vector<std::string>> words;
  for (CLI::App* command : app_->get_subcommands([](CLI::App* /*any*/) { return true; })) {
    words[own].push_back(command->get_name());
    words.merge(Command(command).completions());
  }
  for (const CLI::Option* option : app_->get_options()) {
    // The help shows the choices of an option as {a,b}.
    const std::string type = option->get_type_name();
    const std::vector<std::string> choices =
        type.ends_with('}') ? CLI::detail::split(type.substr(0, type.size() - 1).substr(type.find('{') + 1), ',')
                            : std::vector<std::string>();
    if (option->get_positional()) {
      words[own].insert(words[own].end(), choices.begin(), choices.end());
    }
    for (const std::string& name : option->get_lnames()) {
      words[own].push_back("--" + name);
      if (!choices.empty()) {
        words[own + " " + words[own].back()] = choices;
      }
    }
  }
  return words;
}

void Command::on_run(std::function<void()> action) const { app_->callback(std::move(action)); }

int run_command_line(int argc, char** argv, const std::function<void(Command program)>& add_commands) {
  CLI::App app("Trains and runs sequence models from a YAML file.", "rtrain");
  app.set_version_flag("--version", std::string("rtrain ") + version());
  app.footer(
      "`rtrain COMMAND --help` lists a command's options.\nExit status: 0 done, 1 the run failed, 2 wrong command "
      "line, config or input, 130 or 143 saved and stopped.");
  add_commands(Command(&app));
  try {
    app.parse(argc, argv);
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
}

}  // namespace rtrain::cli
