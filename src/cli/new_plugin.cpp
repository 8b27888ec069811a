#include <algorithm>
#include <cctype>
#include <map>
#include <memory>

#include "base/log.h"
#include "cli/commands.h"
#include "formats/output_file.h"
#include "formats/pending_folder.h"

namespace rtrain::cli {
namespace {

void write_plugin_project(const Path& folder) {
  // Those of src/rtrain/template.
  const std::map<std::string, std::string> files = {
#include "plugin_template.inc"
  };
  std::string name = (absolute(folder) / "").lexically_normal().parent_path().filename();
  std::ranges::replace_if(name, [](unsigned char c) { return c > 0x7f || std::isalnum(c) == 0; }, '_');
  // CMake keeps these for targets of its own.
  name += name == "all" || name == "clean" || name == "help" || name == "install" || name == "test" ? "_plugin" : "";

  PendingFolder pending(folder);
  for (auto [file, text] : files) {
    constexpr std::string_view kPlaceholder = "@NAME@";
    for (size_t found = 0; (found = text.find(kPlaceholder, found)) != std::string::npos;) {
      text.replace(found, kPlaceholder.size(), name);
    }
    write_file(pending.temporary() / file, text);
  }
  pending.commit();
  log::info(
      "wrote {}; in it, run\n  cmake -B build -DCMAKE_PREFIX_PATH={} && cmake --build build && ctest --test-dir build",
      folder, std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path());
}

}  // namespace

void add_new_plugin_command(Command program) {
  const auto folder = std::make_shared<Path>();
  const Command command =
      program.add_command("new-plugin", "Write a CMake project with a node of your own, and its test");
  command.add("FOLDER", *folder, "A new folder, whose name the library gets").required();
  command.show_example("rtrain new-plugin my-node");
  command.on_run([folder] { write_plugin_project(*folder); });
}

}  // namespace rtrain::cli
