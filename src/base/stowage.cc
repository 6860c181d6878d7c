#include "base/stowage.h"

#include <sys/mman.h>

#include "base/error.h"
#include "base/text.h"

namespace ingot::detail {

Tensor Stowage::tensor(const Tensor& model, std::shared_ptr<Stowage> stowage) {
  void* block = mmap(nullptr, model.bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  INGOT_CHECK(block != MAP_FAILED, out_of_memory, "out of host memory for a block of {}", format_bytes(model.bytes()));
  stowage->block_ = {block, [bytes = model.bytes()](void* owned) { munmap(owned, bytes); }};
  stowage->bytes_ = model.bytes();
  Stowage* const kept = stowage.get();
  Tensor tensor = Tensor::wrap(model.dtype(), model.shape(), block, std::move(stowage));
  tensor.stowage_ = kept;
  return tensor;
}

void Stowage::restore() {
  if (is_restored()) return;
  auto charge = std::make_unique<MemoryCharge>(bytes_);
  const std::lock_guard lock(mutex_);
  if (is_restored()) return;
  write_out(block_.get());
  charge_ = std::move(charge);
  is_restored_.store(true, std::memory_order_release);
}

}  // namespace ingot::detail
