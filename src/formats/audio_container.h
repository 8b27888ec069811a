#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rtrain {

// What libsndfile would pass over in silence: the later links of a chained Ogg file, and a header that does not fit
// the file.
struct AudioContainer {
  // An Ogg file that ends within a page is an InputError that starts with `name`.
  AudioContainer(std::string_view bytes, std::string_view name);
  AudioContainer(const AudioContainer&) = delete;
  AudioContainer& operator=(const AudioContainer&) = delete;

  // Recordings to decode one after another. They are parts of the bytes, or of `mended`.
  std::vector<std::string_view> links;
  // A copy of a WAV file whose writer never filled in the lengths, with these filled in.
  std::string mended;
  // As in Audio.
  std::string doubt;
};

}  // namespace rtrain
