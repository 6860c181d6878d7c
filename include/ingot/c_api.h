// Running engines from C, and from any language that can call C. No function throws or aborts.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "ingot/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Beyond `INGOT_OK`, these are the C++ `ErrorCode`s.
typedef enum ingot_status {
  INGOT_OK = 0,
  INGOT_ERROR_INVALID_ARGUMENT = 1,
  INGOT_ERROR_INVALID_MODEL = 2,
  INGOT_ERROR_UNSUPPORTED = 3,
  INGOT_ERROR_IO = 4,
  INGOT_ERROR_DEVICE = 5,
  INGOT_ERROR_OUT_OF_MEMORY = 6,
  INGOT_ERROR_LIMIT_EXCEEDED = 7,
  INGOT_ERROR_CANCELLED = 8,
  INGOT_ERROR_INTERNAL = 9
} ingot_status;

typedef int32_t ingot_dtype;
enum {
  INGOT_FLOAT32 = 0,
  INGOT_FLOAT16 = 1,
  INGOT_BFLOAT16 = 2,
  INGOT_FLOAT64 = 3,
  INGOT_INT8 = 4,
  INGOT_UINT8 = 5,
  INGOT_INT16 = 6,
  INGOT_UINT16 = 7,
  INGOT_INT32 = 8,
  INGOT_UINT32 = 9,
  INGOT_INT64 = 10,
  INGOT_UINT64 = 11,
  INGOT_BOOL = 12
};

/// Flags for loading an engine.
enum {
  INGOT_IGNORE_CACHED_CODE = 1  ///< Cached GPU code is executable: ignore it in a file that you do not trust.
};

/// Any number of threads and contexts may share an engine.
typedef struct ingot_engine ingot_engine;
/// For one thread at a time. It keeps what it needs of its engine, so they may be freed in either order.
typedef struct ingot_context ingot_context;

/// An input or output of an engine. The pointers live as long as the engine.
typedef struct ingot_port {
  const char* name;
  ingot_dtype dtype;
  int32_t rank;          ///< -1 if only a run settles it.
  const int64_t* shape;  ///< A free size is -1.
} ingot_port;

/// A dense, row-major array.
typedef struct ingot_tensor {
  void* data;
  ingot_dtype dtype;
  int32_t rank;
  const int64_t* shape;
} ingot_tensor;

INGOT_API const char* ingot_version(void);
/// The message of the calling thread's last failure, valid until its next. Never null.
INGOT_API const char* ingot_last_error(void);

// A function that makes an object sets it to null on failure. Freeing null does nothing.

/// Reads an `.ingot` file, which is not needed afterwards.
INGOT_API ingot_status ingot_engine_load(const char* path, uint32_t flags, ingot_engine** engine);
/// Reads an engine from memory, which is not needed afterwards.
INGOT_API ingot_status ingot_engine_deserialize(const void* bytes, size_t size, uint32_t flags, ingot_engine** engine);
/// Builds an engine from an ONNX, Caffe, UFF or TFLite model. `weights` is Caffe's `.caffemodel`, or null.
INGOT_API ingot_status ingot_engine_import(const char* path, const char* weights, ingot_engine** engine);
INGOT_API void ingot_engine_free(ingot_engine* engine);

INGOT_API size_t ingot_engine_input_count(const ingot_engine* engine);
INGOT_API size_t ingot_engine_output_count(const ingot_engine* engine);
INGOT_API ingot_status ingot_engine_input(const ingot_engine* engine, size_t index, ingot_port* port);
INGOT_API ingot_status ingot_engine_output(const ingot_engine* engine, size_t index, ingot_port* port);

/// `device` is "cpu", "cuda" or "cuda:N"; null means the CPU. `precision` is "fp32", "fp16", "bf16" or "int8"; null
/// means the engine's. 0 `threads` means one per core.
INGOT_API ingot_status ingot_context_create(const ingot_engine* engine, const char* device, const char* precision,
                                            int32_t threads, ingot_context** context);
INGOT_API void ingot_context_free(ingot_context* context);

/// Binds an input, or the memory that an output is written to. The shape is copied; the data must outlive the runs.
INGOT_API ingot_status ingot_context_bind(ingot_context* context, const char* name, const ingot_tensor* tensor);
/// The same for GPU memory, aligned to 16 bytes.
INGOT_API ingot_status ingot_context_bind_device(ingot_context* context, const char* name, const ingot_tensor* tensor);
/// From now on each run takes `input` from the `output` of the run before, which stays on the device. Bind the input
/// once to start, and again to start over.
INGOT_API ingot_status ingot_context_feed_back(ingot_context* context, const char* output, const char* input);
/// Frees the working memory and the last outputs; the next run gets them again.
INGOT_API ingot_status ingot_context_release_scratch(ingot_context* context);
/// Runs on what is bound, and waits for the results.
INGOT_API ingot_status ingot_context_run(ingot_context* context);
/// Queues a run on a `cudaStream_t`. Every input and output must be bound to GPU memory.
INGOT_API ingot_status ingot_context_enqueue(ingot_context* context, void* cuda_stream);
/// Waits for all that was enqueued, and reports its errors.
INGOT_API ingot_status ingot_context_synchronize(ingot_context* context);
/// An output of the last run, in host memory. Its pointers are valid until the next run.
INGOT_API ingot_status ingot_context_output(ingot_context* context, const char* name, ingot_tensor* tensor);

#ifdef __cplusplus
}
#endif
