#pragma once

#include "metrics/text_metrics.h"

namespace rtrain {

std::unique_ptr<TextMetric> make_bleu(const Options& options);
std::unique_ptr<TextMetric> make_chrf(const Options& options);

}  // namespace rtrain
