#include "pretrained/hub.h"

#include <cpr/session.h>
#include <cpr/util.h>
#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cstdlib>
#include <exception>

#include "base/error.h"
#include "base/log.h"
#include "base/take.h"
#include "base/text.h"
#include "base/version.h"
#include "formats/descriptor.h"
#include "formats/output_file.h"
#include "formats/text_file.h"
#include "runtime/progress.h"

namespace rtrain {
namespace {

namespace fs = std::filesystem;

// The value of the first of these variables that is set and not empty.
std::optional<std::string> first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') {
      return value;
    }
  }
  return std::nullopt;
}

Path hub_home() {
  if (const std::optional<std::string> home = first_variable({"HF_HOME"})) {
    return *home;
  }
  if (const std::optional<std::string> cache = first_variable({"XDG_CACHE_HOME"})) {
    return Path(*cache) / "huggingface";
  }
  const std::optional<std::string> home = first_variable({"HOME"});
  return home ? Path(*home) / ".cache/huggingface" : throw InputError("set HF_HOME to a folder for downloads");
}

std::string hub_endpoint() {
  const std::string endpoint = first_variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  return endpoint.substr(0, endpoint.find_last_not_of('/') + 1);
}

std::string access_token() {
  if (const std::optional<std::string> token = first_variable({"HF_TOKEN"})) {
    return std::string(trim(*token));
  }
  const Path file = first_variable({"HF_TOKEN_PATH"}).value_or(hub_home() / "token");
  return fs::is_regular_file(file) ? std::string(trim(read_text(file))) : "";
}

bool hub_is_turned_off() {
  std::string value = first_variable({"HF_HUB_OFFLINE"}).value_or("");
  std::ranges::transform(value, value.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

// Names from the user and from the server become parts of paths and addresses.
bool is_plain_name(std::string_view name) {
  return !name.empty() && name.front() != '.' && std::ranges::all_of(name, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  });
}

bool is_plain_path(const Path& name) {
  return std::ranges::all_of(name, [](const Path& part) { return is_plain_name(part.native()); }) && !name.empty();
}

// libcurl keeps the token from any other host that a redirection leads to, such as that of the large files.
void prepare_request(cpr::Session& session, const std::string& address) {
  constexpr std::chrono::seconds kPatience{60};
  cpr::Header header = {{"Accept-Encoding", "identity"}};
  if (const std::string token = access_token(); !token.empty()) {
    header["Authorization"] = "Bearer " + token;
  }
  session.SetUrl(address);
  session.SetHeader(header);
  session.SetUserAgent(fmt::format("rtrain/{}", version()));
  session.SetConnectTimeout(cpr::ConnectTimeout(kPatience));
  session.SetLowSpeed({1, kPatience});
  if (const auto file = first_variable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"})) {
    session.SetSslOptions(cpr::Ssl(cpr::ssl::CaInfo{*file}));
  }
}

std::string header_of(const cpr::Response& response, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const auto found = response.header.find(name); found != response.header.end()) {
      return found->second;
    }
  }
  return "";
}

// The hub's answer about a large file is a redirection to another host, and holds all that is needed. Only one to a
// path of the hub itself, as for a model that was renamed, has to be followed.
cpr::Response ask_about(std::string address) {
  constexpr int kMostRedirections = 10;
  for (int count = 0;; ++count) {
    cpr::Session session;
    prepare_request(session, address);
    session.SetRedirect(cpr::Redirect(false));
    cpr::Response response = session.Head();
    const std::string location = header_of(response, {"Location"});
    if (response.status_code / 100 != 3 || !location.starts_with('/') || count == kMostRedirections) {
      return response;
    }
    address.replace(address.find('/', address.find("//") + 2), std::string::npos, location);
  }
}

std::string without_quotes(std::string_view etag) {
  etag.remove_prefix(etag.starts_with("W/") ? 2 : 0);
  return std::string(etag.size() >= 2 && etag.front() == '"' ? etag.substr(1, etag.size() - 2) : etag);
}

[[noreturn]] void explain_refusal(const cpr::Response& response, const std::string& name, const std::string& revision) {
  const std::string code = header_of(response, {"X-Error-Code"});
  if (code == "GatedRepo") {
    throw InputError("{} is gated: accept its terms on {}/{}, and set HF_TOKEN to a token of that account", name,
                     hub_endpoint(), name);
  }
  if (code == "RevisionNotFound") {
    throw InputError("{} has no revision '{}'", name, revision);
  }
  if (response.status_code == 401 || response.status_code == 403 || response.status_code == 404) {
    throw InputError("{} is neither a folder nor a model that {} gives out (status {}); a private one needs HF_TOKEN",
                     name, hub_endpoint(), response.status_code);
  }
  throw Error("{} answers with status {} about {}; try again later", hub_endpoint(), response.status_code, name);
}

}  // namespace

struct HubModel::RemoteFile {
  std::string etag;
  int64_t size;
};

bool stays_in_folder(const Path& name) {
  return !name.empty() && name.is_relative() && std::count(name.begin(), name.end(), Path("..")) == 0;
}

HubModel::HubModel(std::string name, std::string revision)
    : name_(std::move(name)), revision_(std::move(revision)), is_offline_(hub_is_turned_off()) {
  if (!is_plain_path(name_) || std::ranges::count(name_, '/') > 1) {
    throw InputError("'{}' is neither a folder nor a model's name, such as openai/whisper-tiny", excerpt(name_, 200));
  }
  if (!is_plain_path(revision_)) {
    throw InputError("--revision: '{}' is not a branch, a tag or a commit", excerpt(revision_));
  }
  const std::optional<std::string> cache = first_variable({"HF_HUB_CACHE"});
  cache_ = cache ? Path(*cache) : hub_home() / "hub";
  std::string folder = "models";
  for (const Path& part : Path(name_)) {
    folder += "--" + part.native();
  }
  folder_ = cache_ / folder;
}

std::optional<Path> HubModel::fetch(const std::string& file) {
  if (!stays_in_folder(file)) {
    throw InputError("{}: the file '{}' is not in the model's folder", name_, excerpt(file, 200));
  }
  if (std::optional<Path> found = cached(file)) {
    return found;
  }
  const std::optional<RemoteFile> remote = is_offline_ ? std::nullopt : look_up(file);
  if (is_offline_ && commit_.empty()) {
    const Path reference = folder_ / "refs" / revision_;
    commit_ = fs::exists(reference) ? trim(read_text(reference)) : revision_;
    if (!is_plain_name(commit_) || !fs::exists(folder_ / "snapshots" / commit_)) {
      throw InputError("{} is neither a folder nor in the cache {}, and HF_HUB_OFFLINE is set", name_, cache_);
    }
  }
  if (!remote) {
    return cached(file);
  }
  const Path blob = folder_ / "blobs" / remote->etag;
  download(file, *remote, blob);
  const Path link = folder_ / "snapshots" / commit_ / file;
  fs::create_directories(link.parent_path());
  std::error_code error;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  // Another process may have made the link, and some file systems have none.
  return error ? blob : link;
}

std::optional<Path> HubModel::cached(const std::string& file) const {
  const Path path = folder_ / "snapshots" / commit_ / file;
  return !commit_.empty() && fs::exists(path) ? std::optional(path) : std::nullopt;
}

std::string HubModel::address_of(const std::string& file) const {
  const auto escaped = [](const std::string& text) { return std::string(cpr::util::urlEncode(text)); };
  std::string address =
      fmt::format("{}/{}/resolve/{}", hub_endpoint(), name_, escaped(commit_.empty() ? revision_ : commit_));
  for (const Path& part : Path(file)) {
    address += "/" + escaped(part);
  }
  return address;
}

std::optional<HubModel::RemoteFile> HubModel::look_up(const std::string& file) {
  const cpr::Response response = ask_about(address_of(file));
  if (response.error && commit_.empty() && fs::exists(folder_ / "refs" / revision_)) {
    log::warning("cannot reach {} ({}), so {} comes from the cache", hub_endpoint(), response.error.message, name_);
    is_offline_ = true;
    return std::nullopt;
  }
  if (response.error) {
    throw Error("cannot reach {}: {}", hub_endpoint(), response.error.message);
  }
  // A mirror may leave the code out. Once the model is known to be there, 404 can only mean the file.
  if (response.status_code == 404 && (header_of(response, {"X-Error-Code"}) == "EntryNotFound" || !commit_.empty())) {
    return std::nullopt;
  }
  if (response.status_code >= 400) {
    explain_refusal(response, name_, revision_);
  }
  const std::string commit = header_of(response, {"X-Repo-Commit"});
  const std::string etag = without_quotes(header_of(response, {"X-Linked-Etag", "ETag"}));
  const std::optional<int64_t> size =
      parse_integer(response.status_code == 200 ? header_of(response, {"X-Linked-Size", "Content-Length"})
                                                : header_of(response, {"X-Linked-Size"}));
  if (!is_plain_name(commit) || !is_plain_name(etag) || !size || *size < 0) {
    throw Error("{} does not answer as a model hub does: it gives no commit, ETag or size for {}", hub_endpoint(),
                file);
  }
  settle_commit(commit);
  return RemoteFile{etag, *size};
}

void HubModel::settle_commit(const std::string& commit) {
  if (!commit_.empty()) {
    return;
  }
  commit_ = commit;
  // A shared cache that is up to date need not be writable.
  const Path reference = folder_ / "refs" / revision_;
  if (commit != revision_ && (!fs::exists(reference) || read_text(reference) != commit)) {
    write_file(reference, commit);
  }
}

void HubModel::download(const std::string& file, const RemoteFile& remote, const Path& blob) const {
  if (fs::exists(blob)) {
    return;
  }
  const Path lock_file = cache_ / ".locks" / folder_.filename() / (remote.etag + ".lock");
  fs::create_directories(lock_file.parent_path());
  fs::create_directories(blob.parent_path());
  const Descriptor lock = Descriptor::for_writing(lock_file, O_WRONLY | O_CREAT, lock_file);
  if (flock(lock.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    log::info("waiting for another process, which is downloading {}", file);
    flock(lock.number(), LOCK_EX);
  }
  if (fs::exists(blob)) {
    return;
  }

  const Path part = blob.native() + ".incomplete";
  const Descriptor target = Descriptor::for_writing(part, O_WRONLY | O_CREAT | O_APPEND, part);
  Progress progress(file, true);
  const auto held = [&] { return int64_t(fs::file_size(part)); };
  std::string failure;
  // It goes on for as long as each attempt gets further than the one before.
  for (int64_t before = -1; held() != remote.size && held() > before;) {
    if (held() > remote.size) {
      fs::resize_file(part, 0);
    }
    before = held();
    int64_t done = before;
    long status = 0;
    std::exception_ptr cannot_write;
    cpr::Session session;
    prepare_request(session, address_of(file));
    if (before > 0) {
      session.SetRange({before, std::nullopt});
    }
    const cpr::Response response = session.Download(cpr::WriteCallback([&](std::string_view bytes, intptr_t) {
      try {
        if (status == 0) {
          curl_easy_getinfo(session.GetCurlHolder()->handle, CURLINFO_RESPONSE_CODE, &status);
          // The server may pass over the range, and send the whole file.
          fs::resize_file(part, done = status == 200 ? 0 : done);
        }
        done += std::ssize(bytes);
        if ((status != 200 && status != 206) || done > remote.size) {
          return false;
        }
        target.write(bytes);
      } catch (...) {
        cannot_write = std::current_exception();
        return false;
      }
      if (progress.is_due()) {
        progress.show(double(done) / double(remote.size),
                      fmt::format("{} of {} MB", done / 1'000'000, remote.size / 1'000'000));
      }
      return true;
    }));
    if (cannot_write) {
      std::rethrow_exception(cannot_write);
    }
    if (response.status_code >= 400) {
      explain_refusal(response, name_, revision_);
    }
    if (done > remote.size) {
      fs::remove(part);
      throw Error("{} sends more than the {} bytes that it states for {}", hub_endpoint(), remote.size, file);
    }
    failure = response.error ? response.error.message : "the server sent no more";
  }
  if (held() != remote.size) {
    throw Error("the download of {} was cut after {} of {} bytes ({}); run the command again to go on", file, held(),
                remote.size, failure);
  }
  target.sync();
  fs::rename(part, blob);
}

}  // namespace rtrain
