#pragma once

#include <cstdint>
#include <string>

namespace rtrain {

inline constexpr const char* loopback_address = "127.0.0.1";

// By the text alone: "localhost" or a loopback address.
bool is_loopback(const std::string& host);

// The address of this host from which `host` is reached. Sends nothing.
std::string address_towards(const std::string& host);

// The descriptor of a socket that listens on `loopback_address`.
int listen_on_loopback(uint16_t port);

}  // namespace rtrain
