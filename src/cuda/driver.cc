#include "base/error.h"
#include "runtime/backend.h"

namespace ingot {

const Driver& cuda_driver() {
  static const Driver driver = {
      .info = [](int) -> DeviceInfo { fail(ErrorCode::device, "this build has no CUDA backend"); },
      .count = [] { return 0; },
      .make_backend = [](int) -> std::unique_ptr<Backend> {
        fail(ErrorCode::device, "this build has no CUDA backend");
      },
      .partition = [](int, int, int) -> std::vector<Slice> {
        fail(ErrorCode::device, "this build has no CUDA backend");
      },
  };
  return driver;
}

}  // namespace ingot
