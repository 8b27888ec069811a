#include "distributed/sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>

#include "base/error.h"

namespace rtrain {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses resolve(const std::string& host, uint16_t port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found); error != 0) {
    throw InputError("cannot find the host '{}': {}; set MASTER_ADDR to the first rank's host", host,
                     gai_strerror(error));
  }
  return {found, &freeaddrinfo};
}

// Connecting a datagram socket only picks a route. Empty if there is none.
std::string source_of_route(const addrinfo& target) {
  const int probe = socket(target.ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (probe < 0) {
    return "";
  }
  sockaddr_storage storage{};
  auto* source = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> text{};
  if (connect(probe, target.ai_addr, target.ai_addrlen) == 0 && getsockname(probe, source, &size) == 0) {
    getnameinfo(source, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  }
  close(probe);
  return text.data();
}

}  // namespace

bool is_loopback(const std::string& host) { return host == "localhost" || host == "::1" || host.starts_with("127."); }

std::string address_towards(const std::string& host) {
  const Addresses addresses = resolve(host, 1);
  std::string source;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    // Gloo needs one address family on all ranks, so IPv4 wins wherever there is a choice.
    const std::string candidate = source_of_route(*address);
    if (!candidate.empty() && (source.empty() || address->ai_family == AF_INET)) {
      source = candidate;
      if (address->ai_family == AF_INET) {
        break;
      }
    }
  }
  if (source.empty()) {
    throw Error("this host has no route to '{}'", host);
  }
  return source;
}

int listen_on_loopback(uint16_t port) {
  const Addresses address = resolve(loopback_address, port);
  const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int yes = 1;
  if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
      bind(listener, address->ai_addr, address->ai_addrlen) != 0 || listen(listener, SOMAXCONN) != 0) {
    throw Error("cannot listen on port {}: {}; set MASTER_PORT to a free one", port, system_reason(errno));
  }
  return listener;
}

}  // namespace rtrain
