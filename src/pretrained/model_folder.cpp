#include "pretrained/model_folder.h"

#include "formats/output_file.h"
#include "runtime/parameters.h"
#include "training/training_settings.h"

namespace rtrain {

void complete_model_folder(PendingFolder& folder, const std::string& config) {
  const Path file = folder.temporary() / kModelConfigName;
  write_file(file, config);
  try {
    const Experiment experiment({file, {"device=cpu"}}, std::nullopt);
    TrainingSettings::read(experiment.config.root());
    experiment.config.root().reject_unread();
    check_pretrained(experiment);
  } catch (const InputError& error) {
    throw InputError("{}", folder.without_temporary_name(error.what()));
  }
  folder.commit();
}

}  // namespace rtrain
