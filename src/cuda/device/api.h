// The part of NVIDIA's driver API that Ingot uses. It is declared here and opened at run time, so that the library
// builds without the CUDA toolkit and runs without a GPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace ingot::cuda {

using Result = int;
/// A context, stream, event, module, function, graph or graph node.
using Handle = void*;

struct LaunchAttribute {
  int id = 0;
  alignas(8) std::array<unsigned, 16> value = {};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct KernelNode {
  Handle function;
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void** arguments;
  void** extra;
  Handle kernel, context;
};

struct GraphEdge {
  unsigned char from_port = 0, to_port = 0, type = 0;
  std::array<unsigned char, 5> reserved = {};
};

struct alignas(8) DeviceResource {
  std::array<unsigned char, 96> header;
  unsigned multiprocessors;
  std::array<unsigned char, 44> rest;
};

// Member, symbol, parameters.
#define INGOT_CUDA_FUNCTIONS(X)                                                                                        \
  X(init, cuInit, unsigned)                                                                                            \
  X(driver_version, cuDriverGetVersion, int*)                                                                          \
  X(error_text, cuGetErrorString, Result, const char**)                                                                \
  X(device_count, cuDeviceGetCount, int*)                                                                              \
  X(device, cuDeviceGet, int*, int)                                                                                    \
  X(device_name, cuDeviceGetName, char*, int, int)                                                                     \
  X(device_attribute, cuDeviceGetAttribute, int*, int, int)                                                            \
  X(device_memory, cuDeviceTotalMem_v2, size_t*, int)                                                                  \
  X(retain_context, cuDevicePrimaryCtxRetain, Handle*, int)                                                            \
  X(push_context, cuCtxPushCurrent_v2, Handle)                                                                         \
  X(pop_context, cuCtxPopCurrent_v2, Handle*)                                                                          \
  X(allocate, cuMemAlloc_v2, void**, size_t)                                                                           \
  X(free, cuMemFree_v2, void*)                                                                                         \
  X(allocate_pinned, cuMemHostAlloc, void**, size_t, unsigned)                                                         \
  X(free_pinned, cuMemFreeHost, void*)                                                                                 \
  X(copy, cuMemcpyAsync, void*, const void*, size_t, Handle)                                                           \
  X(fill, cuMemsetD8Async, void*, unsigned char, size_t, Handle)                                                       \
  X(pointer_attribute, cuPointerGetAttribute, void*, int, const void*)                                                 \
  X(pointer_attributes, cuPointerGetAttributes, unsigned, const int*, void**, const void*)                             \
  X(load_module, cuModuleLoadData, Handle*, const void*)                                                               \
  X(unload_module, cuModuleUnload, Handle)                                                                             \
  X(module_function, cuModuleGetFunction, Handle*, Handle, const char*)                                                \
  X(function_attribute, cuFuncGetAttribute, int*, int, Handle)                                                         \
  X(set_function_attribute, cuFuncSetAttribute, Handle, int, int)                                                      \
  X(launch, cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)                                             \
  X(create_stream, cuStreamCreate, Handle*, unsigned)                                                                  \
  X(destroy_stream, cuStreamDestroy_v2, Handle)                                                                        \
  X(synchronize_stream, cuStreamSynchronize, Handle)                                                                   \
  X(wait_event, cuStreamWaitEvent, Handle, Handle, unsigned)                                                           \
  X(create_event, cuEventCreate, Handle*, unsigned)                                                                    \
  X(destroy_event, cuEventDestroy_v2, Handle)                                                                          \
  X(record_event, cuEventRecord, Handle, Handle)                                                                       \
  X(synchronize_event, cuEventSynchronize, Handle)                                                                     \
  X(elapsed_time, cuEventElapsedTime, float*, Handle, Handle)                                                          \
  X(capture_info, cuStreamGetCaptureInfo_v2, Handle, int*, uint64_t*, Handle*, const Handle**, size_t*)                \
  X(instantiate_graph, cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long)                               \
  X(launch_graph, cuGraphLaunch, Handle, Handle)                                                                       \
  X(destroy_graph, cuGraphDestroy, Handle)                                                                             \
  X(destroy_executable, cuGraphExecDestroy, Handle)                                                                    \
  X(encode_tiled, cuTensorMapEncodeTiled, void*, int, unsigned, void*, const uint64_t*, const uint64_t*,               \
    const unsigned*, const unsigned*, int, int, int, int)                                                              \
  X(encode_im2col, cuTensorMapEncodeIm2col, void*, int, unsigned, void*, const uint64_t*, const uint64_t*, const int*, \
    const int*, unsigned, unsigned, const unsigned*, int, int, int, int)

// What Ingot can run without, and is null if the driver lacks it. Typed edges need CUDA 12.3, and green contexts 12.5.
#define INGOT_CUDA_OPTIONAL_FUNCTIONS(X)                                                                             \
  X(create_graph, cuGraphCreate, Handle*, unsigned)                                                                  \
  X(add_kernel_node, cuGraphAddKernelNode_v2, Handle*, Handle, const Handle*, size_t, const KernelNode*)             \
  X(set_node_attribute, cuGraphKernelNodeSetAttribute, Handle, int, const void*)                                     \
  X(add_edges, cuGraphAddDependencies_v2, Handle, const Handle*, const Handle*, const GraphEdge*, size_t)            \
  X(create_user_object, cuUserObjectCreate, Handle*, void*, void (*)(void*), unsigned, unsigned)                     \
  X(retain_user_object, cuGraphRetainUserObject, Handle, Handle, unsigned, unsigned)                                 \
  X(set_capture_ends, cuStreamUpdateCaptureDependencies, Handle, const Handle*, size_t, unsigned)                    \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int*)                                                  \
  X(device_resource, cuDeviceGetDevResource, int, DeviceResource*, int)                                              \
  X(split_resource, cuDevSmResourceSplitByCount, DeviceResource*, unsigned*, const DeviceResource*, DeviceResource*, \
    unsigned, unsigned)                                                                                              \
  X(describe_resource, cuDevResourceGenerateDesc, Handle*, DeviceResource*, unsigned)                                \
  X(create_green_context, cuGreenCtxCreate, Handle*, Handle, int, unsigned)                                          \
  X(destroy_green_context, cuGreenCtxDestroy, Handle)                                                                \
  X(context_of_green, cuCtxFromGreenCtx, Handle*, Handle)                                                            \
  X(create_green_stream, cuGreenCtxStreamCreate, Handle*, Handle, unsigned, int)

struct Api {
#define INGOT_MEMBER(member, symbol, ...) Result (*member)(__VA_ARGS__) = nullptr;
  INGOT_CUDA_FUNCTIONS(INGOT_MEMBER)
  INGOT_CUDA_OPTIONAL_FUNCTIONS(INGOT_MEMBER)
#undef INGOT_MEMBER
  int version = 0;
};

/// Throws an error that says what is missing if there is no usable driver.
const Api& api();

/// Throws "cannot `action`: ..." unless `result` is success.
void check(Result result, std::string_view action);

}  // namespace ingot::cuda
