// The tensors that a network is run on: from files, or random.
#pragma once

#include <string>
#include <vector>

#include "options.h"

namespace ingot::cli {

/// The files for one input: a .npy file, or a batch of pictures.
struct GivenInput {
  std::string name;
  std::vector<std::string> paths;
  std::vector<Tensor> pictures;  ///< Empty for a .npy file.
};

bool is_array_file(const std::string& path);
/// Groups the files by name, and reads the pictures.
std::vector<GivenInput> read_input_files(const std::vector<InputFile>& files);
/// What `port` is fed. Throws an error that names the file if it does not fit.
Tensor input_tensor(const GivenInput& input, const Port& port, const Preprocessing& how);
/// Seeded values that the network accepts: integers that index a table stay inside it.
Tensor random_input(const Value& input, const Shape& shape);

Port port_of(const Value& value);
/// The empty name stands for a model's only input.
Port find_input(const Graph& graph, const std::string& name);
/// Throws unless `port` takes `shape`, where `source` says what has that shape.
void require_shape(const Port& port, const Shape& shape, const std::string& source);
/// In a batch of pictures with four axes; the width's follows it.
int height_axis(const Shape& shape, PictureLayout layout);

}  // namespace ingot::cli
