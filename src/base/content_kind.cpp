#include "base/content_kind.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/take.h"
#include "base/text.h"

namespace rtrain {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view magic;
  std::string_view kind;
  std::string_view advice = {};
  size_t offset = 0;
};

constexpr std::string_view kRepack = "unpack it, or pack it with gzip";
constexpr std::string_view kRecode = "save it as UTF-8";
constexpr std::string_view kExport = "export its content as text or JSON lines";
constexpr std::string_view kConvert = "convert it to WAV, FLAC or Ogg";

constexpr auto kSignatures = std::to_array<Signature>({
    {"\x1f\x8b", "packed with gzip", "unpack it; a gzipped text's name must end in .gz"},
    {"\xfd\x37zXZ\0"sv, "packed with xz", kRepack},
    {"\x5d\0\0"sv, "packed with lzma", kRepack},
    {"BZh", "packed with bzip2 (bz2)", kRepack},
    {"\x28\xb5\x2f\xfd", "packed with zstd", kRepack},
    {"\x04\x22\x4d\x18", "packed with lz4", kRepack},
    {"\x1f\x9d", "packed with compress", kRepack},
    {"7z\xbc\xaf", "a 7z archive", "unpack it"},
    {"Rar!\x1a", "a RAR archive", "unpack it"},
    {"ustar", "a tar archive", "unpack it", 257},
    {"PK\3\4", "a zip archive"},
    {"PK\5\6", "a zip archive"},
    {"PAR1", "a Parquet table", kExport},
    {"ARROW1", "an Arrow table", kExport},
    {"\xff\xff\xff\xff", "an Arrow stream", kExport},
    {"SQLite format 3", "an SQLite database", kExport},
    {"\xd0\xcf\x11\xe0", "an Office document", kExport},
    {"%PDF-", "a PDF document"},
    {"\x89HDF\r\n", "an HDF5 file"},
    {"\x93NUMPY", "a NumPy array"},
    {"GGUF", "a GGUF model"},
    {"{\"", "a safetensors file", {}, 8},
    {"mmap lm http://kheafield", "a binary KenLM model"},
    {"\x80\2", "a Python pickle"},
    {"\x80\3", "a Python pickle"},
    {"\x80\4", "a Python pickle"},
    {"\x80\5", "a Python pickle"},
    {"\x0a\x05<unk>\x15", "a SentencePiece model", {}, 2},
    {"\x0a\x05<pad>\x15", "a SentencePiece model", {}, 2},
    {"\x0a\x03<s>\x15", "a SentencePiece model", {}, 2},
    {"WAVE", "a WAV recording", {}, 8},
    {"fLaC", "a FLAC recording"},
    {"OggS", "an Ogg recording"},
    {"ID3", "an MP3 recording"},
    {"\xff\xfb", "an MP3 recording"},
    {"\xff\xf3", "an MP3 recording"},
    {"ftyp", "an MP4 or M4A file", kConvert, 4},
    {"\x1a\x45\xdf\xa3", "a WebM or Matroska file", kConvert},
    {"\xff\xfe\0\0"sv, "UTF-32 text", kRecode},
    {"\0\0\xfe\xff"sv, "UTF-32 text", kRecode},
    {"\xff\xfe", "UTF-16 text", kRecode},
    {"\xfe\xff", "UTF-16 text", kRecode},
});

// Without a byte order mark, Latin letters in UTF-16 are valid UTF-8 in which every other byte is zero.
bool is_unmarked_utf16(std::string_view head) {
  std::array<size_t, 2> zeros{};
  for (size_t i = 0; i < head.size(); ++i) {
    zeros[i % 2] += head[i] == '\0' ? 1 : 0;
  }
  const auto [fewer, more] = std::minmax(zeros[0], zeros[1]);
  return fewer == 0 && more >= 2 && 3 * more > head.size();
}

Signature identify(std::string_view bytes) {
  const std::string_view head = bytes.substr(0, kTellingBytes);
  if (head.starts_with("version https://git-lfs.github.com/spec/")) {
    return {{}, "a pointer of Git LFS", "fetch the file itself with `git lfs pull`"};
  }
  // A text may start with the letters of a signature.
  if (could_be_text(head)) {
    return {};
  }
  if (head.starts_with("PK\3\4") && head.find("/data.pkl") != std::string_view::npos) {
    return {{}, "a PyTorch checkpoint"};
  }
  for (const Signature& signature : kSignatures) {
    if (head.substr(std::min(signature.offset, head.size())).starts_with(signature.magic)) {
      return signature;
    }
  }
  return is_unmarked_utf16(head) ? Signature{{}, "UTF-16 text", kRecode} : Signature{};
}

}  // namespace

std::string kind_of_bytes(std::string_view bytes) { return std::string(identify(bytes).kind); }

void refuse_known_kind(std::string_view bytes, std::string_view name, std::string_view expected) {
  if (const Signature found = identify(bytes); !found.kind.empty()) {
    throw InputError("{}: expected {}, but it is {}{}{}", name, expected, found.kind, found.advice.empty() ? "" : "; ",
                     found.advice);
  }
}

bool could_be_text(std::string_view bytes) {
  const std::string_view head = bytes.substr(0, kTellingBytes);
  constexpr size_t kLongestCharacter = 4;
  const size_t invalid = find_invalid_utf8(head);
  const bool is_only_cut = head.size() == kTellingBytes && invalid > kTellingBytes - kLongestCharacter;
  return (invalid == std::string_view::npos || is_only_cut) && head.find('\0') == std::string_view::npos;
}

bool is_bliss_corpus(std::string_view text) {
  text = text.substr(0, kTellingBytes);
  take_prefix(text, "\xef\xbb\xbf");
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    if (!text.starts_with("<?") && !text.starts_with("<!")) {
      return take_prefix(text, "<corpus") &&
             (text.starts_with(" name=") || text.find("<recording") != std::string_view::npos);
    }
    const std::string_view end = text.starts_with("<!--") ? "-->" : ">";
    text.remove_prefix(std::min(text.find(end), text.size()));
    take_prefix(text, end);
  }
}

}  // namespace rtrain
