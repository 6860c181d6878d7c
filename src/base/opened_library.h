// The libraries of file formats are opened on first use, so that only those who read them need them.
#pragma once

#include <dlfcn.h>

#include "base/error.h"

namespace ingot {

/// Stays open until the process ends.
class OpenedLibrary {
 public:
  /// `package` is the name in Debian and Ubuntu.
  OpenedLibrary(const char* file, const char* package) : file_(file), handle_(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
    INGOT_CHECK(handle_, unsupported, "this kind of file needs {}. On Debian and Ubuntu: apt-get install {}", file,
                package);
  }

  template <class Function>
  Function* find(const char* name) const {
    void* function = dlsym(handle_, name);
    INGOT_CHECK(function, unsupported, "{} is too old: it has no {}", file_, name);
    return reinterpret_cast<Function*>(function);
  }

 private:
  const char* file_;
  void* handle_;
};

}  // namespace ingot

/// The function `name` in `library`, with the type that its header declares.
#define INGOT_LIBRARY_FUNCTION(library, name) (library).find<decltype(name)>(#name)
