#include "base/error.h"

namespace ingot {

void throw_error(ErrorCode code, fmt::string_view format, fmt::format_args arguments) {
  throw Error(code, fmt::vformat(format, arguments));
}

}  // namespace ingot
