#include "import/onnx/external_data.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/text_file.h"
#include "import/common/wire.h"
#include "import/onnx/model.h"

namespace ingot::onnx {
namespace {

namespace fs = std::filesystem;

bool stays_inside(const fs::path& path) { return !path.empty() && path.is_relative() && *path.begin() != ".."; }

fs::path real_folder_of(const fs::path& file) {
  std::error_code ignored;
  return fs::canonical(fs::absolute(file, ignored).parent_path(), ignored);
}

/// Hugging Face's cache links HUB/KIND--NAME/snapshots/REVISION/... to the repository's own `blobs`, and may link those
/// on to the folders of HUB/blobs, which all repositories share.
void add_hub_stores(fs::path folder, std::vector<fs::path>& stores) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    const fs::path repository = folder.parent_path();
    if (folder.filename() != "snapshots" || repository.filename().string().find("--") == std::string::npos) continue;
    stores.push_back(repository / "blobs");
    stores.push_back(repository.parent_path() / "blobs");
  }
}

/// The model's folder, that of its target if it is a link, and the stores of any cache on the way there.
std::vector<fs::path> data_folders(const std::string& model_path) {
  constexpr int kMostLinks = 40;  // As Linux allows.
  std::vector<fs::path> folders = {real_folder_of(model_path)};
  fs::path file = model_path;
  std::error_code ignored;
  for (int links = 0; links < kMostLinks; ++links) {
    add_hub_stores(real_folder_of(file), folders);
    if (!fs::is_symlink(file, ignored)) break;
    file = real_folder_of(file) / fs::read_symlink(file, ignored);
  }
  folders.push_back(real_folder_of(file));
  return folders;
}

struct LocationFinder {
  void visit(const StoredTensor& tensor) {
    if (tensor.sparse) {
      return for_each_field(tensor.message, [&](const WireField& field) {
        if (field.number() == 1 || field.number() == 2) visit(StoredTensor{field.bytes()});
      });
    }
    const std::string_view location = external_settings(tensor.message)["location"];
    if (!location.empty()) locations.insert(location);
  }

  void visit(const CountedVector<AttributeProto>& attributes) {
    for (const AttributeProto& attribute : attributes) {
      if (attribute.kind == AttributeProto::Kind::tensor) visit(attribute.tensor);
      if (attribute.graph) visit(*attribute.graph);
    }
  }

  void visit(const GraphProto& graph) {
    for (const StoredTensor& tensor : graph.initializers) visit(tensor);
    for (const NodeProto& node : graph.nodes) visit(node.attributes);
  }

  std::set<std::string_view> locations;
};

}  // namespace

std::map<std::string_view, std::string_view> external_settings(std::string_view tensor) {
  std::map<std::string_view, std::string_view> settings;
  for_each_field(tensor, [&](const WireField& entry) {
    if (entry.number() != 13) return;
    std::array<std::string_view, 2> pair;
    for_each_field(entry.bytes(), [&](const WireField& field) {
      if (field.number() <= pair.size()) pair.at(field.number() - 1) = field.bytes();
    });
    settings[pair[0]] = pair[1];
  });
  return settings;
}

std::string confined_path(const std::string& model_path, std::string_view location) {
  const fs::path relative = fs::path(location).lexically_normal();
  INGOT_CHECK(stays_inside(relative) && location.find('\0') == std::string_view::npos, invalid_model,
              "external data '{}' is outside the model's folder", excerpt(location));
  std::error_code error;
  const fs::path file = fs::canonical(real_folder_of(model_path) / relative, error);
  INGOT_CHECK(!error, io, "cannot open external data '{}', which belongs beside the model: {}", location,
              error.message());
  const auto holds_file = [&](const fs::path& folder) { return stays_inside(file.lexically_relative(folder)); };
  INGOT_CHECK(std::ranges::any_of(data_folders(model_path), holds_file), invalid_model,
              "external data '{}' is a link that leaves the model's folder", location);
  return file.string();
}

std::vector<std::string> external_files(const std::string& model_path) {
  const Bytes bytes = read_file(model_path);
  LocationFinder finder;
  with_context(model_path, [&] {
    const ModelProto model = parse_model(bytes.text());
    finder.visit(model.graph);
    for (const FunctionProto& function : model.functions) {
      finder.visit(function.body);
      finder.visit(function.defaults);
    }
  });
  const fs::path folder = fs::path(model_path).parent_path();
  std::vector<std::string> files;
  files.reserve(finder.locations.size());
  for (const std::string_view location : finder.locations) {
    files.push_back(folder / fs::path(location).lexically_normal());
  }
  return files;
}

}  // namespace ingot::onnx
