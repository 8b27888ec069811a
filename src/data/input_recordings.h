#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "data/datasets/recordings.h"

namespace rtrain {

class FileBytes;

// The recordings that `forward --input` names: files, pipes, folders and manifests. It has the key `data` and, if all
// have a text, `classes`.
class InputRecordings final : public Corpus {
 public:
  // `model` has the data keys as the model takes them.
  InputRecordings(const std::vector<std::string>& inputs, const Schema& model);
  ~InputRecordings() override;

  Schema schema() const override { return schema_; }
  int64_t size() const override { return std::ssize(recordings_); }
  std::string tag(int64_t index) const override { return recordings_[index].tag; }
  double sort_key(int64_t index) const override { return seconds(index); }
  Example get(int64_t index, Rng& rng) const override;
  std::vector<std::string> written_texts(int64_t index, const std::string& key) const override;
  std::optional<Placement> placement(int64_t index) const override { return recordings_[index].placement(); }

  // By the file's header.
  double seconds(int64_t index) const { return recordings_[index].seconds; }
  // Only `data`, for a part of the recording.
  Example read_part(int64_t index, AudioSegment part) const;
  std::vector<int32_t> labels(int64_t index) const;

 private:
  void add_list(const Path& path, bool& has_texts);
  int64_t rate_for(const Audio& audio, const std::string& file) const;

  Schema schema_;
  std::vector<datasets::Recording> recordings_;
  // By index. A pipe can be read only once.
  std::map<int64_t, std::unique_ptr<const FileBytes>> piped_;
};

}  // namespace rtrain
