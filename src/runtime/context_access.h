// What the library's own code may do with a context, beyond the public API.
#pragma once

#include "ingot/context.h"
#include "runtime/backend.h"

namespace ingot::detail {

struct ContextAccess {
  /// A context on part of a device. `options.device` and `options.threads` give way to the slice.
  static Context on_slice(const Engine& engine, const ContextOptions& options, const Slice& slice);
  /// One that does not warn of slow layers, since its network is not the user's.
  static Context quiet(const Engine& engine, const ContextOptions& options);
  /// `Context::run()`, watched.
  static void run(Context& context, const Probe& probe);
};

}  // namespace ingot::detail
