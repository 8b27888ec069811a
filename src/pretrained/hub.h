#pragma once

#include <optional>
#include <string>

#include "base/path.h"

namespace rtrain {

// One model on the Hugging Face hub. Its files are fetched into the cache that `huggingface_hub` uses, under the same
// environment variables. This is the only part of rtrain that reaches the internet.
class HubModel {
 public:
  // `name` is OWNER/MODEL, and `revision` a branch, a tag or a commit.
  HubModel(std::string name, std::string revision);

  // The cached file, or nothing if the model has none of that name. All files come from one commit.
  std::optional<Path> fetch(const std::string& file);

 private:
  struct RemoteFile;

  std::optional<RemoteFile> look_up(const std::string& file);
  void settle_commit(const std::string& commit);
  void download(const std::string& file, const RemoteFile& remote, const Path& blob) const;
  std::optional<Path> cached(const std::string& file) const;
  std::string address_of(const std::string& file) const;

  std::string name_;
  std::string revision_;
  Path cache_;
  Path folder_;
  bool is_offline_;
  // Empty until the hub or the cache has said what the revision stands for.
  std::string commit_;
};

// Whether a file name from a model stays in the model's folder.
bool stays_in_folder(const Path& name);

}  // namespace rtrain
