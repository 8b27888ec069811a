#pragma once

#include "inference/result_writers.h"

namespace rtrain {

// ctm, srt, vtt or textgrid
bool is_time_mark_format(const std::string& format);

// The last three hold one recording each, so for several the request's file must be a folder.
std::unique_ptr<ResultWriter> make_time_mark_writer(const Experiment& experiment, const WriterRequest& request);

}  // namespace rtrain
