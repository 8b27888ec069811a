#include "pretrained/import.h"

#include <memory>

#include "cli/commands.h"
#include "cli/shared.h"

namespace rtrain::cli {

void add_import_command(Command program) {
  struct Arguments {
    std::string model, revision;
    Path output;
  };
  const auto arguments = std::make_shared<Arguments>();
  const Command command = program.add_command("import", "Make a config and its folder from a pretrained model");
  command.add("MODEL", arguments->model, "A name on the Hugging Face hub, or a folder that save_pretrained wrote")
      .required();
  command.add("--revision", arguments->revision, "The hub's branch, tag or commit [main]").shown_as("NAME");
  add_output(command, arguments->output, "The new folder").shown_as("FOLDER").required();
  command.show_example("rtrain import openai/whisper-tiny --output tiny");
  command.on_run([arguments] { import_model(arguments->model, arguments->revision, arguments->output); });
}

}  // namespace rtrain::cli
