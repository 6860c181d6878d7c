// The check that no file which a command writes is one that it reads.
#pragma once

#include <string>
#include <vector>

#include "model.h"

namespace ingot::cli {

/// Throws if one of `outputs`, or a cache that the flags write, would replace an input or another output. `labels` and
/// `pictures` are more inputs. Every command calls this before it builds its engine.
void protect_inputs(const Model& model, const Options& options, std::vector<std::string> outputs = {},
                    const std::string& labels = "", const std::vector<std::string>& pictures = {});

}  // namespace ingot::cli
