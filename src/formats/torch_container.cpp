#include "formats/torch_container.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "base/error.h"
#include "base/take.h"
#include "base/text.h"
#include "formats/file_kind.h"
#include "formats/input_stream.h"
#include "formats/random_access_file.h"
#include "formats/tensor_types.h"
#include "formats/zip_archive.h"

namespace rtrain {
namespace {

// Real checkpoints hold objects of any class beside the weights, and these are passed over. Nothing is ever run, but
// the names below are refused: they suggest that the file was made to run code, which the user should know.
bool is_harmless(std::string_view global) {
  constexpr auto kModules = std::to_array<std::string_view>(
      {"os.", "posix.", "nt.", "subprocess.", "commands.", "pty.", "runpy.", "shutil.", "socket."});
  constexpr auto kBuiltins =
      std::to_array<std::string_view>({"eval", "exec", "execfile", "compile", "open", "__import__"});
  if (take_prefix(global, "builtins.") || take_prefix(global, "__builtin__.")) {
    return std::ranges::count(kBuiltins, global) == 0;
  }
  return std::ranges::none_of(kModules, [&](std::string_view module) { return global.starts_with(module); });
}

[[noreturn]] void fail_as_big_endian() {
  throw InputError("the file comes from a big-endian machine; load it with PyTorch and save it again");
}

class ZipContainer final : public TorchContainer {
 public:
  explicit ZipContainer(const Path& file) : archive_(file) {
    // The folder in the archive is named after the file as it was first saved.
    const std::vector<std::string> members = archive_.members();
    folder_ = members.empty() ? "" : members.front().substr(0, members.front().find('/') + 1);
    if (!archive_.has(folder_ + "data.pkl")) {
      throw InputError("a zip archive, but not one of torch.save: it has no data.pkl");
    }
    // After torch.serialization.set_crc32_options(False), all checksums are 0.
    has_checksums_ = std::ranges::any_of(members, [&](const std::string& name) { return archive_.checksum_of(name); });
    if (archive_.has(folder_ + "byteorder") && whole(folder_ + "byteorder") != "little") {
      fail_as_big_endian();
    }
    bytes_ = whole(folder_ + "data.pkl");
    pickle_.emplace(bytes_, is_harmless);
  }

  const PickleGraph& pickle() const override { return *pickle_; }
  int64_t storage_size(const std::string& key) const override { return archive_.size_of(member(key)); }
  void verify(const std::string& key) const override {
    if (has_checksums_) {
      archive_.verify(member(key));
    }
  }
  void read(const std::string& key, int64_t offset, std::span<std::byte> target) const override {
    archive_.read_part(member(key), offset, target);
  }

 private:
  std::string member(const std::string& key) const { return fmt::format("{}data/{}", folder_, key); }

  std::string whole(const std::string& name) const {
    if (has_checksums_) {
      return archive_.read(name);
    }
    std::string bytes(archive_.size_of(name), '\0');
    archive_.read_part(name, 0, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  }

  ZipArchive archive_;
  std::string folder_;
  bool has_checksums_ = true;
  std::string bytes_;
  std::optional<PickleGraph> pickle_;
};

// Five pickles: a magic number, a version, facts about the machine, the content, and the keys of the storages. Then
// comes each storage, as the number of its elements and their bytes.
class LegacyContainer final : public TorchContainer {
 public:
  // The number in the first pickle, as protocols from 2 on write it.
  static constexpr std::string_view kMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

  explicit LegacyContainer(const Path& file) : file_(file) {
    const FileBytes all(file);
    std::string_view rest = all.view();
    const auto take_pickle = [&] {
      const std::string_view pickle = rest.substr(0, PickleGraph(rest, is_harmless).size());
      rest.remove_prefix(pickle.size());
      return pickle;
    };
    const auto take_value = [&] {
      return PickleGraph(take_pickle(), is_harmless).to_value([](const PickleObject&) { return Value(); });
    };
    take_pickle();
    take_pickle();
    if (!take_value().at("little_endian").as_bool()) {
      fail_as_big_endian();
    }
    bytes_ = take_pickle();
    pickle_.emplace(bytes_, is_harmless);
    const std::vector<std::string> keys = take_value().as_strings();
    find_storages(keys, std::ssize(all.view()) - std::ssize(rest));
  }

  const PickleGraph& pickle() const override { return *pickle_; }
  int64_t storage_size(const std::string& key) const override { return storage(key).size; }
  void verify(const std::string&) const override {}
  void read(const std::string& key, int64_t offset, std::span<std::byte> target) const override {
    file_.read(storage(key).start + offset, target);
    file_.require_unmodified();
  }

 private:
  struct Storage {
    int64_t start, size;
  };

  // A storage's id is ("storage", type, key, device, elements, view).
  std::map<std::string_view, int64_t> element_widths() const {
    std::map<std::string_view, int64_t> widths;
    for (const PickleObject* id : pickle_->persistent_ids()) {
      if (id->at(0).text != "storage") {
        continue;
      }
      const TensorType* type = TensorType::find(&TensorType::torch_storage, id->at(1).text);
      if ((type == nullptr && id->at(1).text != kUntypedStorage) || id->at(5).kind != PickleObject::Kind::none) {
        throw InputError(
            "the file has the legacy format from before PyTorch 1.6, and a kind of storage that is not supported in "
            "it; load it with PyTorch and save it again");
      }
      widths[id->at(2).text] = type != nullptr ? type->width : 1;
    }
    return widths;
  }

  void find_storages(const std::vector<std::string>& keys, int64_t position) {
    const std::map<std::string_view, int64_t> widths = element_widths();
    for (const std::string& key : keys) {
      int64_t elements = 0;
      file_.read(position, std::as_writable_bytes(std::span(&elements, 1)));
      position += sizeof elements;
      if (!widths.contains(key) || elements < 0 || elements > (file_.size() - position) / widths.at(key)) {
        throw InputError("the storage '{}' is cut off or damaged", excerpt(key));
      }
      storages_[key] = {position, elements * widths.at(key)};
      position += storages_[key].size;
    }
  }

  const Storage& storage(const std::string& key) const {
    if (!storages_.contains(key)) {
      throw InputError("the storage '{}' is missing", excerpt(key));
    }
    return storages_.at(key);
  }

  RandomAccessFile file_;
  std::string bytes_;
  std::optional<PickleGraph> pickle_;
  std::map<std::string, Storage> storages_;
};

}  // namespace

std::shared_ptr<const TorchContainer> TorchContainer::open(const Path& file) {
  const RandomAccessFile source(file);
  std::string head(std::min<int64_t>(source.size(), 32), '\0');
  source.read(0, std::as_writable_bytes(std::span(head)));
  if (head.find(LegacyContainer::kMagic) != std::string::npos) {
    return std::make_shared<LegacyContainer>(file);
  }
  if (head.size() > 9 && head[7] == '\0' && head.substr(8, 2) == "{\"") {
    throw InputError("it is a safetensors file, so its name must end in .safetensors");
  }
  if (head.starts_with("version https://git-lfs")) {
    throw InputError("it is only a pointer of Git LFS; `git lfs pull` fetches the real file");
  }
  if (const std::string kind = head.starts_with("PK") ? "" : kind_of_file(file); !kind.empty()) {
    throw InputError("not a file of torch.save: it is {}", kind);
  }
  return std::make_shared<ZipContainer>(file);
}

}  // namespace rtrain
