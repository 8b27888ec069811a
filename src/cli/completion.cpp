#include <fmt/format.h>
#include <fmt/ranges.h>

#include <memory>

#include "cli/commands.h"
#include "formats/output_file.h"

namespace rtrain::cli {
namespace {

// Where it offers no word, the shell completes the name of a file.
constexpr std::string_view kCompleter = R"(_rtrain() {
  local command=rtrain word words current=${COMP_WORDS[COMP_CWORD]}
  for word in "${COMP_WORDS[@]:1:$((COMP_CWORD - 1))}"; do
    if [[ $word != -* && -n $(_rtrain_words "$command $word") ]]; then
      command+=" $word"
    fi
  done
  words=$(_rtrain_words "$command ${COMP_WORDS[COMP_CWORD - 1]}")
  if [[ -z $words ]]; then
    words=$(_rtrain_words "$command")
    [[ $current == -* ]] || words=$(tr ' ' '\n' <<<"$words" | grep -v '^-')
  fi
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}
complete -o default -F _rtrain rtrain
)";

std::string completion_script(Command program, const std::string& shell) {
  std::string script = shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "";
  script += "_rtrain_words() {\n  case $1 in\n";
  for (const auto& [before, words] : program.completions()) {
    script += fmt::format("    '{}') echo '{}' ;;\n", before, fmt::join(words, " "));
  }
  return script.append("  esac\n}\n").append(kCompleter);
}

}  // namespace

void add_completion_command(Command program) {
  const auto shell = std::make_shared<std::string>();
  const Command command = program.add_command("completion", "Print a script that lets the shell complete commands");
  command.add("SHELL", *shell, "The shell that reads it").one_of({"bash", "zsh"}).required();
  command.show_example("source <(rtrain completion bash)");
  command.on_run([program, shell] { write_file("", completion_script(program, *shell)); });
}

}  // namespace rtrain::cli
