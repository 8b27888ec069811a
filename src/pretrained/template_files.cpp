#include "pretrained/template_files.h"

namespace rtrain {

const std::map<std::string, std::string_view>& template_files() {
  static const std::map<std::string, std::string_view> by_name = {
#include "model_templates.inc"
  };
  return by_name;
}

}  // namespace rtrain
