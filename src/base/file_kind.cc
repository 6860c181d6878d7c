#include "base/file_kind.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace ingot {
namespace {

constexpr std::string_view kPyTorchCheckpoint =
    "a PyTorch checkpoint; save the model with torch.export or torch.onnx.export";

/// Empty if the file is none of the kinds that are known here.
std::string_view foreign_kind(std::string_view contents) {
  const std::string_view head = contents.substr(0, kFileKindBytes);
  const std::string text =
      lower_case(head.substr(std::min(head.find_first_not_of(" \t\r\n\xef\xbb\xbf"), head.size())));
  const auto holds = [&](std::string_view part) { return head.find(part) != std::string_view::npos; };
  if (contents.empty()) return "empty";
  if (text.starts_with("version https://git-lfs"))
    return "a Git LFS pointer; fetch the file itself with `git lfs pull`";
  if (text.starts_with("<!doctype html") || text.starts_with("<html")) {
    return "an HTML page; download the raw file, not the page that shows it";
  }
  if (head.starts_with("PK\x03\x04")) {
    if (holds(".npy")) return "an .npz archive of arrays; save each with numpy.save";
    return holds(".pkl") || holds("/data/") ? kPyTorchCheckpoint : "a ZIP archive; unpack it first";
  }
  if (head.starts_with("\x80\x02\x8a\x0a")) return kPyTorchCheckpoint;
  if (head.starts_with("ptrt") || head.starts_with("ftrt")) {
    return "a TensorRT plan, which only TensorRT runs; give the model that it was built from";
  }
  if (head.starts_with("\x1f\x8b\x08")) return "a gzip archive; unpack it first";
  if (head.starts_with("\x89HDF")) return "an HDF5 (Keras) file; convert it to ONNX or TFLite";
  if (head.find("{\"") == 8 && head[7] == '\0' && (holds("\"data_offsets\"") || holds("\"__metadata__\""))) {
    return "a safetensors file, which holds only weights; export the model to ONNX";
  }
  return "";
}

}  // namespace

void reject_foreign_file(std::string_view contents) {
  const std::string_view kind = foreign_kind(contents);
  INGOT_CHECK(kind.empty(), invalid_model, "is {}", kind);
}

}  // namespace ingot
