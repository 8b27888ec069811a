#include "support/scratch_folder.h"

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/error.h"

namespace rtrain::test {

ScratchFolder::ScratchFolder() {
  std::string name = std::filesystem::temp_directory_path() / "rtrain-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw Error("cannot make the folder {}", name);
  }
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path ScratchFolder::write(const std::string& name, std::string_view bytes) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

std::string ScratchFolder::read(const std::string& name) const {
  std::ostringstream bytes;
  bytes << std::ifstream(path_ / name, std::ios::binary).rdbuf();
  return bytes.str();
}

std::filesystem::path fixture(const std::string& relative_path) {
  return std::filesystem::path(RTRAIN_TESTS_FOLDER) / relative_path;
}

}  // namespace rtrain::test
