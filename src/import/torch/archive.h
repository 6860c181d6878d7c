#pragma once

#include "ingot/import.h"

namespace ingot {

/// Reads what `torch.export.save` wrote. Nothing in it is unpickled.
Graph import_torch_archive(const std::string& path, const ImportOptions& options);

}  // namespace ingot
