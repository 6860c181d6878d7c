#include "cuda/device/gpu.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"

namespace ingot::cuda {
namespace {

enum Attribute { kMultiprocessors = 16, kMajor = 75, kMinor = 76, kSharedBytes = 97 };
constexpr unsigned kNonBlockingStream = 1;

std::mutex& gpu_mutex() {
  static auto* const mutex = new std::mutex;
  return *mutex;
}

/// Groups of at least `size` multiprocessors; none if the driver cannot make them.
std::vector<DeviceResource> split_multiprocessors(int device, int size) {
  DeviceResource whole{};
  if (!api().create_green_stream || api().device_resource(device, &whole, 1) != 0) return {};
  unsigned count = whole.multiprocessors;
  std::vector<DeviceResource> groups(count);
  if (api().split_resource(groups.data(), &count, &whole, nullptr, 0, size) != 0) return {};
  groups.resize(count);
  return groups;
}

}  // namespace

Gpu::Gpu(int index) {
  int present = 0;
  check(api().device_count(&present), "count the GPUs");
  INGOT_CHECK(index >= 0 && index < present, device, "there is no GPU {}: this machine has {}", index, present);
  check(api().device(&device_, index), "open the GPU");
  const auto attribute = [&](Attribute which) {
    int value = 0;
    check(api().device_attribute(&value, which, device_), "query the GPU");
    return value;
  };
  std::array<char, 256> name{};
  check(api().device_name(name.data(), name.size() - 1, device_), "query the GPU");
  const char* path = std::getenv("INGOT_CUDA_KERNELS");
  target_.architecture = 10 * attribute(kMajor) + attribute(kMinor);
  target_.shared_bytes = attribute(kSharedBytes);
  target_.multiprocessors = attribute(kMultiprocessors);
  target_.hopper = target_.architecture == 90 && !(path && lower_case(path) == "mma");
  INGOT_CHECK(target_.architecture >= 80, device, "{} is sm_{}, and Ingot needs sm_80 (Ampere) or later", name.data(),
              target_.architecture);
  info_ = {
      fmt::format("cuda:{}", index), name.data(), fmt::format("sm_{}", target_.architecture),
      target_.multiprocessors,       0,           {Precision::fp32, Precision::fp16, Precision::bf16, Precision::int8}};
  check(api().device_memory(&info_.memory_bytes, device_), "query the GPU");
}

const Gpu& Gpu::get(int index) {
  static auto* const gpus = new std::map<int, Gpu>;
  const std::lock_guard lock(gpu_mutex());
  const auto found = gpus->find(index);
  return (found != gpus->end() ? found : gpus->emplace(index, Gpu(index)).first)->second;
}

int Gpu::count() {
  try {
    int present = 0;
    return api().device_count(&present) == 0 ? present : 0;
  } catch (const Error&) {
    return 0;
  }
}

Handle Gpu::context() const {
  const std::lock_guard lock(gpu_mutex());
  if (!context_) check(api().retain_context(&context_, device_), "start the GPU");
  return context_;
}

Owned Gpu::own(Handle handle, Result (*destroy)(Handle)) const {
  return {handle, [destroy, &driver = api(), context = context()](Handle owned) {
            if (driver.push_context(context) != 0) return;  // the process is ending, and the driver has gone
            const BesideCaptures beside_captures(driver);
            destroy(owned);
            driver.pop_context(nullptr);
          }};
}

Owned Gpu::allocate(size_t bytes) const {
  const ContextScope scope(context());
  void* memory = nullptr;
  check(api().allocate(&memory, std::max<size_t>(bytes, 1)),
        fmt::format("allocate {} on the GPU", format_bytes(bytes)));
  return own(memory, api().free);
}

Owned Gpu::allocate_pinned(size_t bytes) const {
  constexpr unsigned kPortableAndMapped = 3;
  const ContextScope scope(context());
  void* memory = nullptr;
  check(api().allocate_pinned(&memory, std::max<size_t>(bytes, 1), kPortableAndMapped),
        fmt::format("pin {} of host memory", format_bytes(bytes)));
  return own(memory, api().free_pinned);
}

std::vector<Slice> Gpu::partition(int count, int units) const {
  INGOT_CHECK(units <= info_.cores, invalid_argument, "a slice of {} multiprocessors is asked for, but {} has {}",
              units, to_string(info_.device), info_.cores);
  if (units == info_.cores || (units == 0 && count == 1)) return std::vector<Slice>(count, {info_.device, info_.cores});
  const ContextScope scope(context());
  // The driver rounds a group's size up to whole clusters, so an equal share may have to shrink until all fit.
  int size = units > 0 ? units : std::max(1, info_.cores / count);
  std::vector<DeviceResource> groups = split_multiprocessors(device_, size);
  while (units == 0 && size > 1 && !groups.empty() && std::ssize(groups) < count) {
    groups = split_multiprocessors(device_, --size);
  }
  if (groups.empty()) {
    log_message(LogLevel::warning, "this driver cannot divide the GPU, so its slices share it as plain streams");
    return std::vector<Slice>(count, {info_.device, size});
  }

  std::vector<Slice> slices;
  for (size_t i = 0; i < static_cast<size_t>(count); ++i) {
    if (i >= groups.size()) {
      slices.push_back(slices[i % groups.size()]);
      continue;
    }
    Handle description = nullptr;
    Handle green = nullptr;
    check(api().describe_resource(&description, &groups[i], 1), "divide the GPU");
    check(api().create_green_context(&green, description, device_, 1), "divide the GPU");
    const auto partition = std::make_shared<Partition>();
    partition->green_context = own(green, api().destroy_green_context);
    check(api().context_of_green(&partition->context, green), "divide the GPU");
    slices.push_back({info_.device, static_cast<int>(groups[i].multiprocessors), {}, partition});
  }
  return slices;
}

Owned make_stream(const Gpu& gpu, const Partition* partition) {
  Handle stream = nullptr;
  check(partition ? api().create_green_stream(&stream, partition->green_context.get(), kNonBlockingStream, 0)
                  : api().create_stream(&stream, kNonBlockingStream),
        "create a stream");
  return gpu.own(stream, api().destroy_stream);
}

Owned make_event(const Gpu& gpu, bool timed) {
  constexpr unsigned kWithoutTiming = 2;
  Handle event = nullptr;
  check(api().create_event(&event, timed ? 0 : kWithoutTiming), "create an event");
  return gpu.own(event, api().destroy_event);
}

}  // namespace ingot::cuda
