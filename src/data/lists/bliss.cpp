#include "formats/bliss.h"

#include "base/error.h"
#include "data/lists/recording_list.h"

namespace rtrain::datasets {

void read_bliss_corpus(const Path& file, RecordingList& list) {
  list.start(file);
  scan_bliss(file, [&](const BlissSegment& segment) {
    if (segment.audio.empty()) {
      throw InputError("the segment's recording has no `audio`");
    }
    if (segment.end && *segment.end <= segment.start) {
      throw InputError("a segment cannot run from {} s to {} s", segment.start, *segment.end);
    }
    if (!segment.orth && list.needs_texts()) {
      throw InputError("the segment has no <orth>");
    }
    list.add({.file = segment.audio,
              .tag = segment.full_name,
              .text = segment.orth,
              .offset = segment.start,
              .seconds = segment.end ? std::optional(*segment.end - segment.start) : std::nullopt,
              .channel = segment.track,
              .recording = segment.recording},
             {segment.file.parent_path(), std::filesystem::current_path()});
  });
}

}  // namespace rtrain::datasets
