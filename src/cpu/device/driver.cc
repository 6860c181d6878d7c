#include <algorithm>

#include "base/error.h"
#include "base/machine.h"
#include "cpu/segment.h"
#include "cpu/steps/stowed_weights.h"
#include "cpu/table.h"

namespace ingot {
namespace cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  std::shared_ptr<const Segment> compile(const Graph& graph, const PlanOptions& options) override {
    auto segment = std::make_shared<CpuSegment>(graph, target_for(options), cache_);
    segment->finish();
    return segment;
  }
  bool has_kernel(const Node& node, const PlanOptions& /*options*/) const override { return cpu::has_kernel(node); }
  Tensor stow(const Tensor& weights, const std::function<Shape()>& input, const PlanOptions& options) const override {
    const Target target = target_for(options);
    return target.precision == Precision::fp32 ? stow_weights(weights, input, target) : Tensor();
  }

  std::unique_ptr<Worker> make_worker(const Slice& slice) override { return make_cpu_worker(slice); }

 private:
  Target target_for(const PlanOptions& options) const {
    const bool in_bf16 = options.precision == Precision::bf16 && has_bf16(isa_);
    return {isa_,
            caches_,
            options.units,
            options.lean,
            options.free_axes,
            in_bf16 ? Precision::bf16 : Precision::fp32,
            options.fp32_layers,
            has_spare_adders()};
  }

  Isa isa_ = chosen_isa();
  Caches caches_ = caches();
  ConstantCache cache_;
};

void check_index(int index) { INGOT_CHECK(index == 0, device, "there is no cpu:{}; all cores are one device", index); }

DeviceInfo cpu_info(int index) {
  check_index(index);
  std::vector<Precision> precisions = {Precision::fp32, Precision::int8};
  if (has_bf16(chosen_isa())) precisions.insert(precisions.begin() + 1, Precision::bf16);
  return {.name = processor_name(),
          .architecture = std::string(display_name(chosen_isa())),
          .cores = usable_core_count(),
          .memory_bytes = static_cast<size_t>(usable_memory_bytes()),
          .fast_precisions = precisions};
}

std::unique_ptr<Backend> make_cpu_backend(int index) {
  check_index(index);
  return std::make_unique<CpuBackend>();
}

std::vector<Slice> partition_cores(int index, int count, int units) {
  check_index(index);
  INGOT_CHECK(count > 0 && units >= 0, invalid_argument, "cannot divide the CPU into {} slices of {} cores", count,
              units);
  const std::vector<int> cores = allowed_cores();
  if (units == 0) units = std::max(1, usable_core_count() / count);
  std::vector<Slice> slices(count);
  size_t next = 0;
  for (Slice& slice : slices) {
    slice.units = units;
    for (int i = 0; i < units; ++i) slice.cores.push_back(cores[next++ % cores.size()]);
  }
  return slices;
}

}  // namespace
}  // namespace cpu

const Driver& cpu_driver() {
  static const Driver driver = {cpu::cpu_info, [] { return 1; }, cpu::make_cpu_backend, cpu::partition_cores};
  return driver;
}

}  // namespace ingot
