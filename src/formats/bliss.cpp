#include "formats/bliss.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <pugixml.hpp>

#include "base/content_kind.h"
#include "base/input_limits.h"
#include "base/located.h"
#include "base/text.h"
#include "formats/input_stream.h"

namespace rtrain {
namespace {

class BlissReader {
 public:
  BlissReader(const Path& file, const std::function<void(const BlissSegment&)>& visit, int depth)
      : bytes_(file), visit_(visit), depth_(depth) {
    refuse_known_kind(bytes_.view(), file.native(), "a Bliss XML corpus");
    const pugi::xml_parse_result result =
        document_.load_buffer(bytes_.view().data(), bytes_.view().size(), pugi::parse_default | pugi::parse_ws_pcdata);
    is_latin1_ = result.encoding == pugi::encoding_latin1;
    if (!result) {
      throw InputError("{}: this is no valid XML: {}", where(result.offset), result.description());
    }
    if (!document_.child("corpus")) {
      throw InputError("{}: this is no Bliss corpus, since it does not start with <corpus>", file);
    }
  }

  // An included file goes on under the name of the corpus that includes it.
  void read(const std::optional<std::string>& name) {
    const pugi::xml_node corpus = document_.child("corpus");
    read_corpus(corpus, name.value_or(corpus.attribute("name").value()), depth_);
  }

 private:
  // The parser counts bytes of UTF-8.
  std::string where(ptrdiff_t offset) const {
    int64_t line = 1;
    for (auto next = bytes_.view().begin(); offset > 0 && next != bytes_.view().end(); ++next) {
      line += *next == '\n' ? 1 : 0;
      offset -= is_latin1_ && (*next & 0x80) != 0 ? 2 : 1;
    }
    return fmt::format("{}:{}", bytes_.name(), line);
  }

  void read_corpus(pugi::xml_node corpus, const std::string& name, int depth) {
    if (depth > limits::kNesting) {
      throw InputError("{}: corpora are nested too deeply; does a file include itself?", where(corpus.offset_debug()));
    }
    for (const pugi::xml_node child : corpus.children()) {
      const std::string_view kind = child.name();
      if (kind == "subcorpus") {
        read_corpus(child, name + "/" + child.attribute("name").value(), depth + 1);
      } else if (kind == "include") {
        BlissReader(bytes_.name().parent_path() / child.attribute("file").value(), visit_, depth + 1).read(name);
      } else if (kind == "recording") {
        read_recording(child, name);
      }
    }
  }

  void read_recording(pugi::xml_node recording, const std::string& corpus) {
    const std::string name = recording.attribute("name").value();
    int64_t number = 0;
    for (const pugi::xml_node node : recording.children("segment")) {
      const std::string unnamed = std::to_string(++number);
      BlissSegment segment{
          .full_name = fmt::format("{}/{}/{}", corpus, name, node.attribute("name").as_string(unnamed.c_str())),
          .recording = name,
          .audio = recording.attribute("audio").value(),
          .file = bytes_.name()};
      located([&] { return where(node.offset_debug()); },
              [&] {
                read_segment(node, segment);
                visit_(segment);
              });
    }
  }

  static void read_segment(pugi::xml_node node, BlissSegment& segment) {
    segment.start = read_number(node, "start").value_or(0);
    segment.end = read_number(node, "end");
    if (const std::optional<double> track = read_number(node, "track")) {
      segment.track = int64_t(std::min(*track, 1e6));
    }
    if (const pugi::xml_node orth = node.child("orth")) {
      std::string text;
      for (const pugi::xml_node part : orth.children()) {
        if (part.type() == pugi::node_element) {
          throw InputError("<orth> holds <{}>, but only plain text is read", part.name());
        }
        text += part.value();
      }
      if (find_invalid_utf8(text) != std::string::npos) {
        throw InputError("the text is not UTF-8; if it is Latin-1, say so in the XML declaration");
      }
      segment.orth = fmt::to_string(fmt::join(split_words(text), " "));
    }
  }

  // Nothing if it is missing or `inf`.
  static std::optional<double> read_number(pugi::xml_node node, const char* name) {
    const std::string_view text = node.attribute(name).as_string("inf");
    double number = -1;
    if (std::from_chars(text.begin(), text.end(), number).ptr != text.end() || !(number >= 0)) {
      throw InputError("`{}` must be a number of at least 0, but is '{}'", name, excerpt(text));
    }
    return std::isinf(number) ? std::nullopt : std::optional(number);
  }

  FileBytes bytes_;
  const std::function<void(const BlissSegment&)>& visit_;
  int depth_;
  pugi::xml_document document_;
  bool is_latin1_ = false;
};

}  // namespace

bool is_bliss_file(const Path& file) {
  if (std::error_code unreadable; !is_regular_file(file, unreadable)) {
    return false;
  }
  std::string start(kTellingBytes, '\0');
  start.resize(InputStream(file).read(start));
  return is_bliss_corpus(start);
}

void scan_bliss(const Path& file, const std::function<void(const BlissSegment&)>& visit) {
  BlissReader(file, visit, 0).read(std::nullopt);
}

}  // namespace rtrain
