#include "distributed/process_groups.h"

#include <chrono>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <utility>
#include <vector>

#if defined(USE_C10D_NCCL) && __has_include(<nccl.h>)
#define RTRAIN_HAS_NCCL
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include "base/log.h"
#include "distributed/sockets.h"

namespace rtrain {
namespace {

using Store = c10::intrusive_ptr<c10d::Store>;
using Gloo = c10d::ProcessGroupGloo;
using GlooDevices = decltype(Gloo::Options::devices);

constexpr std::chrono::minutes time_to_meet{15};
constexpr std::chrono::seconds longest_silence{60};
// As good as no limit, and its milliseconds still fit an int.
constexpr std::chrono::days patience{20};

// c10d's messages may start with "[FILE:LINE] ", and go on with advice and a stack trace.
std::string_view first_line(const std::exception& error) {
  std::string_view text = error.what();
  if (const size_t end = text.find("] "); text.starts_with('[') && end != std::string_view::npos) {
    text.remove_prefix(end + 2);
  }
  return text.substr(0, text.find('\n'));
}

template <typename Call>
auto or_lost_rank(int rank, const Call& call) {
  try {
    return call();
  } catch (const std::exception& error) {
    throw RankLost("rank {} lost another rank; look for the cause in that one's output ({})", rank, first_line(error));
  }
}

StartSum sums_of(const c10::intrusive_ptr<c10d::Backend>& group) {
  return [group](const at::Tensor& tensor) -> std::function<void()> {
    const int rank = group->getRank();
    std::vector<at::Tensor> tensors{tensor};
    return [rank, work = or_lost_rank(rank, [&] { return group->allreduce(tensors); })] {
      or_lost_rank(rank, [&] { return work->wait(); });
    };
  };
}

bool stays_on_this_host(const RankPlace& place) { return place.on_one_host() || is_loopback(place.host); }

Store open_store(const RankPlace& place) {
  if (!place.store_file.empty()) {
    return c10::make_intrusive<c10d::FileStore>(place.store_file, static_cast<int>(place.size));
  }
  c10d::TCPStoreOptions options;
  options.port = place.port;
  options.isServer = place.rank == 0 && !place.store_is_served;
  options.timeout = time_to_meet;
  const bool on_loopback = !place.store_is_served && stays_on_this_host(place);
  if (on_loopback && options.isServer) {
    // Left to itself, the store listens on every interface.
    options.masterListenFd = listen_on_loopback(place.port);
  }
  return c10::make_intrusive<c10d::TCPStore>(on_loopback ? loopback_address : place.host, options);
}

Store section(const Store& store, const std::string& name) {
  return c10::make_intrusive<c10d::PrefixStore>(name, store);
}

// Waits for all ranks, and gives the address at which they can reach this one.
std::string exchange_addresses(const RankPlace& place, const Store& store) {
  std::string own = stays_on_this_host(place) ? loopback_address : address_towards(place.host);
  store->set(std::to_string(place.rank), own);
  for (int64_t rank = 0; rank < place.size; ++rank) {
    store->wait({std::to_string(rank)}, time_to_meet);
    const std::string other = store->get_to_str(std::to_string(rank));
    // Many hosts know their own name as a loopback address.
    if (is_loopback(own) && !is_loopback(other)) {
      own = address_towards(other);
    }
  }
  return own;
}

GlooDevices gloo_devices(const std::string& address) {
  const char* interfaces = std::getenv("GLOO_SOCKET_IFNAME");
  if (interfaces != nullptr && *interfaces != '\0') {
    return Gloo::Options::create_default()->devices;
  }
  return {Gloo::createDeviceForHostname(address)};
}

StartSum gloo_group(const RankPlace& place, const Store& store, const GlooDevices& devices,
                    std::chrono::milliseconds timeout) {
  const auto options = Gloo::Options::create(timeout);
  options->devices = devices;
  const StartSum start =
      sums_of(c10::make_intrusive<Gloo>(store, static_cast<int>(place.rank), static_cast<int>(place.size), options));
  return [start](const at::Tensor& tensor) {
    // Starting a sum does not wait. In LibTorch 2.11 it can crash if two threads do it at once, even in two groups.
    static std::mutex starting;
    const std::scoped_lock lock(starting);
    return start(tensor);
  };
}

#ifdef RTRAIN_HAS_NCCL
StartSum nccl_group(const RankPlace& place, const Store& store) {
  if (stays_on_this_host(place)) {
    setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
  }
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = patience;
  const auto group = c10::make_intrusive<c10d::ProcessGroupNCCL>(store, static_cast<int>(place.rank),
                                                                 static_cast<int>(place.size), options);
  // NCCL complains about a group that is destroyed without a shutdown.
  const std::shared_ptr<void> shutdown(nullptr, [group](void*) { group->shutdown(); });
  return [shutdown, start = sums_of(group)](const at::Tensor& tensor) { return start(tensor); };
}
#endif

StartSum tensor_group(const RankPlace& place, const Store& store, const GlooDevices& devices, at::Device device) {
  if (device.is_cuda()) {
#ifdef RTRAIN_HAS_NCCL
    return nccl_group(place, store);
#else
    log::warning("this build has no NCCL, so gradients go through the host's memory, which is slower");
#endif
  }
  return gloo_group(place, store, devices, patience);
}

}  // namespace

ProcessGroups connect_ranks(const RankPlace& place, at::Device device) {
  try {
    const Store store = section(open_store(place), fmt::format("rtrain/{}", place.restarts));
    const GlooDevices devices = gloo_devices(exchange_addresses(place, section(store, "addresses")));
    // On one host a death always closes sockets, and silence only means that the run is suspended.
    const std::chrono::milliseconds silence = stays_on_this_host(place) ? patience : longest_silence;
    return {.numbers = gloo_group(place, section(store, "numbers"), devices, patience),
            .tensors = tensor_group(place, section(store, "tensors"), devices, device),
            .heartbeat = gloo_group(place, section(store, "heartbeat"), devices, silence)};
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw RankLost("rank {} of {} could not meet the others{}: {}", place.rank, place.size,
                   place.host.empty() ? "" : fmt::format(" at {}:{}", place.host, place.port), first_line(error));
  }
}

}  // namespace rtrain
