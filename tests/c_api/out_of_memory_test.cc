// Any allocation may be the one that fails. The caller gets a status, and the same call then works.
#include <atomic>
#include <cstdlib>

#include "ingot/c_api.h"
#include "support/support.h"

namespace {
/// The allocation that brings this to 0 fails.
std::atomic<int64_t> allocations_until_failure = 0;
}  // namespace

// Not inlined, so that the compiler does not take `free` for a mismatch with `new`.
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(bytes + 1);
}
void* operator new(size_t bytes) {
  if (--allocations_until_failure == 0) throw std::bad_alloc();
  return operator new(bytes, std::nothrow);
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { operator delete(block); }

namespace ingot::test {
namespace {

/// Fails the first allocation of `call`, then a later one, and so on until it gets through.
template <class Call>
void fail_until_it_works(const Call& call) {
  for (int64_t failing = 1;; failing += 1 + failing / 1000) {
    allocations_until_failure = failing;
    const ingot_status status = call();
    allocations_until_failure = 0;
    if (status == INGOT_OK && failing > 1) return;
    ASSERT_EQ(status, INGOT_ERROR_OUT_OF_MEMORY) << ingot_last_error();
  }
}

TEST(OutOfMemory, MayComeWhileAnotherErrorIsReported) {
  ingot_engine* engine = nullptr;
  ingot_status status = INGOT_ERROR_OUT_OF_MEMORY;
  for (int64_t failing = 1; status == INGOT_ERROR_OUT_OF_MEMORY; ++failing) {
    allocations_until_failure = failing;
    status = ingot_engine_load("a file that is not there.ingot", 0, &engine);
    allocations_until_failure = 0;
  }
  EXPECT_EQ(status, INGOT_ERROR_IO);
}

TEST(OutOfMemory, IsAnErrorThatLeavesEveryObjectUsable) {
  const Tensor pixels = random_tensor({2, 1, 28, 28}, 1, DType::float32, 255);
  const Engine plain(import_model("demo/lenet.onnx"));
  const Port& port = plain.outputs()[0];
  const Tensor want = Context(plain, {.threads = 3}).run({{"pixels", pixels}}).at(port.name);
  const std::vector<std::byte> file = plain.serialize();

  for (const bool imports : {true, false}) {
    ingot_engine* engine = nullptr;
    ingot_context* context = nullptr;
    const ingot_tensor input = {const_cast<void*>(pixels.data()), INGOT_FLOAT32, 4, pixels.shape().data()};
    ingot_tensor output;
    fail_until_it_works([&] {
      return imports ? ingot_engine_import("demo/lenet.onnx", nullptr, &engine)
                     : ingot_engine_deserialize(file.data(), file.size(), 0, &engine);
    });
    fail_until_it_works([&] { return ingot_context_create(engine, "cpu", nullptr, 3, &context); });
    fail_until_it_works([&] { return ingot_context_bind(context, "pixels", &input); });
    fail_until_it_works([&] { return ingot_context_run(context); });
    ASSERT_EQ(ingot_context_output(context, port.name.c_str(), &output), INGOT_OK);
    EXPECT_TRUE(is_close(Tensor::wrap(port.dtype, want.shape(), output.data), want));
    ingot_context_free(context);
    ingot_engine_free(engine);
  }
}

}  // namespace
}  // namespace ingot::test
