#include "pretrained/import.h"

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/located.h"
#include "base/log.h"
#include "formats/pending_folder.h"
#include "pretrained/family.h"
#include "pretrained/hub.h"
#include "pretrained/model_folder.h"

namespace rtrain {
namespace {

FileFinder files_of_model(const std::string& model, const std::string& revision) {
  if (!std::filesystem::exists(model)) {
    return [hub = std::make_shared<HubModel>(model, revision.empty() ? "main" : revision),
            known = std::make_shared<std::map<std::string, std::optional<Path>>>()](const std::string& name) {
      if (!known->contains(name)) {
        known->emplace(name, hub->fetch(name));
      }
      return known->at(name);
    };
  }
  if (!std::filesystem::is_directory(model)) {
    throw InputError("{} is a file; give the folder that holds config.json", model);
  }
  if (!revision.empty()) {
    throw InputError("--revision: {} is a folder, which has no revisions", model);
  }
  return files_in_folder(model);
}

}  // namespace

void import_model(const std::string& model, const std::string& revision, const Path& output) {
  PendingFolder::check_is_free(output);
  const FileFinder find = files_of_model(model, revision);
  if (!find("config.json")) {
    throw InputError("{} has no config.json, so it is not a model of `transformers`", model);
  }
  ModelFacts facts(model, find);
  const std::string config = render_model_config(facts);
  std::vector<std::string> names = facts.weight_files();
  std::ranges::copy_if(description_files(), std::back_inserter(names),
                       [&](const auto& name) { return facts.has_file(name); });

  PendingFolder folder(output);
  for (const std::string& name : names) {
    folder.copy_in(*find(name), name);
  }
  located([&] { return fmt::format("{} cannot be imported", model); }, [&] { complete_model_folder(folder, config); });
  log::info("wrote {}", output / kModelConfigName);
}

}  // namespace rtrain
