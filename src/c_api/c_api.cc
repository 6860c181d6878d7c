#include "ingot/c_api.h"

#include "base/error.h"
#include "base/failure.h"
#include "ingot/context.h"
#include "ingot/import.h"
#include "ingot/library.h"

struct ingot_engine {
  ingot::Engine engine;
};

struct ingot_context {
  ingot::Context context;
  /// What the pointers from `ingot_context_output` point into. Emptied by a run.
  ingot::TensorMap shown;
};

namespace ingot {
namespace {

static_assert(INGOT_ERROR_INTERNAL == 1 + static_cast<int>(ErrorCode::internal));
static_assert(INGOT_BOOL == static_cast<int>(DType::boolean));

thread_local std::string last_c_error;

template <class Work>
ingot_status guarded(const Work& work) noexcept {
  try {
    work();
    return INGOT_OK;
  } catch (...) {
    Failure failure = current_failure();
    last_c_error = std::move(failure.message);
    return static_cast<ingot_status>(1 + static_cast<int>(failure.code));
  }
}

template <class T>
T* required(T* pointer, std::string_view name) {
  INGOT_CHECK(pointer, invalid_argument, "'{}' is null", name);
  return pointer;
}

template <class Object, class Make>
ingot_status create(Object** result, std::string_view name, const Make& make) noexcept {
  return guarded([&] {
    *required(result, name) = nullptr;
    *result = new Object{make()};
  });
}

LoadOptions load_options(uint32_t flags) {
  INGOT_CHECK(flags <= INGOT_IGNORE_CACHED_CODE, invalid_argument, "unknown flags {:#x}", flags);
  return {.use_cached_code = (flags & INGOT_IGNORE_CACHED_CODE) == 0};
}

ingot_port port_at(const std::vector<Port>& ports, size_t index) {
  INGOT_CHECK(index < ports.size(), invalid_argument, "index {} is out of range for {} ports", index, ports.size());
  const Port& port = ports[index];
  return {port.name.c_str(), static_cast<ingot_dtype>(port.dtype),
          port.has_shape ? static_cast<int32_t>(port.shape.size()) : -1, port.shape.data()};
}

DeviceBuffer checked_array(const ingot_tensor* tensor) {
  const auto [data, dtype, rank, shape] = *required(tensor, "tensor");
  INGOT_CHECK(dtype >= 0 && dtype <= INGOT_BOOL, invalid_argument, "{} is not an element type", dtype);
  INGOT_CHECK(rank >= 0 && rank <= limits().rank, invalid_argument, "a tensor cannot have {} axes", rank);
  if (rank > 0) required(shape, "shape");
  return {data, static_cast<DType>(dtype), Shape(shape, shape + rank)};
}

}  // namespace
}  // namespace ingot

using ingot::create;
using ingot::Engine;
using ingot::guarded;
using ingot::required;

const char* ingot_version() { return ingot::version(); }
const char* ingot_last_error() { return ingot::last_c_error.c_str(); }

ingot_status ingot_engine_load(const char* path, uint32_t flags, ingot_engine** engine) {
  return create(engine, "engine", [&] { return Engine::load(required(path, "path"), ingot::load_options(flags)); });
}

ingot_status ingot_engine_deserialize(const void* bytes, size_t size, uint32_t flags, ingot_engine** engine) {
  return create(engine, "engine", [&] {
    return Engine::deserialize({static_cast<const std::byte*>(required(bytes, "bytes")), size},
                               ingot::load_options(flags));
  });
}

ingot_status ingot_engine_import(const char* path, const char* weights, ingot_engine** engine) {
  return create(engine, "engine", [&] {
    return Engine(ingot::import_model(required(path, "path"), {.weights = weights ? weights : ""}));
  });
}

void ingot_engine_free(ingot_engine* engine) { delete engine; }

size_t ingot_engine_input_count(const ingot_engine* engine) { return engine ? engine->engine.inputs().size() : 0; }
size_t ingot_engine_output_count(const ingot_engine* engine) { return engine ? engine->engine.outputs().size() : 0; }

ingot_status ingot_engine_input(const ingot_engine* engine, size_t index, ingot_port* port) {
  return guarded([&] { *required(port, "port") = ingot::port_at(required(engine, "engine")->engine.inputs(), index); });
}

ingot_status ingot_engine_output(const ingot_engine* engine, size_t index, ingot_port* port) {
  return guarded(
      [&] { *required(port, "port") = ingot::port_at(required(engine, "engine")->engine.outputs(), index); });
}

ingot_status ingot_context_create(const ingot_engine* engine, const char* device, const char* precision,
                                  int32_t threads, ingot_context** context) {
  return create(context, "context", [&] {
    ingot::ContextOptions options{.device = device ? device : "cpu", .threads = threads};
    if (precision) options.precision = ingot::parse_precision(precision);
    return ingot::Context(required(engine, "engine")->engine, options);
  });
}

void ingot_context_free(ingot_context* context) { delete context; }

ingot_status ingot_context_bind(ingot_context* context, const char* name, const ingot_tensor* tensor) {
  return guarded([&] {
    const auto [data, dtype, shape] = ingot::checked_array(tensor);
    required(context, "context")->context.bind(required(name, "name"), ingot::Tensor::wrap(dtype, shape, data));
  });
}

ingot_status ingot_context_bind_device(ingot_context* context, const char* name, const ingot_tensor* tensor) {
  return guarded(
      [&] { required(context, "context")->context.bind(required(name, "name"), ingot::checked_array(tensor)); });
}

ingot_status ingot_context_feed_back(ingot_context* context, const char* output, const char* input) {
  return guarded(
      [&] { required(context, "context")->context.feed_back(required(output, "output"), required(input, "input")); });
}

ingot_status ingot_context_release_scratch(ingot_context* context) {
  return guarded([&] {
    required(context, "context")->shown.clear();
    context->context.release_scratch();
  });
}

ingot_status ingot_context_run(ingot_context* context) {
  return guarded([&] {
    required(context, "context")->shown.clear();
    context->context.run();
  });
}

ingot_status ingot_context_enqueue(ingot_context* context, void* cuda_stream) {
  return guarded([&] {
    required(context, "context")->shown.clear();
    context->context.enqueue(cuda_stream);
  });
}

ingot_status ingot_context_synchronize(ingot_context* context) {
  return guarded([&] { required(context, "context")->context.synchronize(); });
}

ingot_status ingot_context_output(ingot_context* context, const char* name, ingot_tensor* tensor) {
  return guarded([&] {
    const ingot::Tensor output = required(context, "context")->context.output(required(name, "name"));
    ingot::Tensor& kept = context->shown.emplace(name, output).first->second;
    *required(tensor, "tensor") = {kept.data(), static_cast<ingot_dtype>(kept.dtype()),
                                   static_cast<int32_t>(kept.shape().size()), kept.shape().data()};
  });
}
