#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace rtrain::test {

// A new folder that is deleted with this object.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path write(const std::string& name, std::string_view bytes) const;
  std::string read(const std::string& name) const;

 private:
  std::filesystem::path path_;
};

// A file under tests/.
std::filesystem::path fixture(const std::string& relative_path);

}  // namespace rtrain::test
