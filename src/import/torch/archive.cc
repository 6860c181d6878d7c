#include "import/torch/archive.h"

#include <minizip/unzip.h>

#include <cstring>

#include "base/file.h"
#include "base/file_kind.h"
#include "base/opened_library.h"
#include "import/torch/program.h"

namespace ingot {
namespace torch {
namespace {

const OpenedLibrary& minizip() {
  static const OpenedLibrary library("libminizip.so.1", "libminizip1");
  return library;
}

/// The files of an archive, by their paths below its one folder.
class Archive {
 public:
  explicit Archive(const std::string& path) : zip_(nullptr, INGOT_LIBRARY_FUNCTION(minizip(), unzClose)) {
    zip_.reset(INGOT_LIBRARY_FUNCTION(minizip(), unzOpen64)(path.c_str()));
    INGOT_CHECK(zip_, invalid_model, "cut short, or not an archive from torch.export.save");
    for (int status = INGOT_LIBRARY_FUNCTION(minizip(), unzGoToFirstFile)(zip_.get()); status == UNZ_OK;
         status = INGOT_LIBRARY_FUNCTION(minizip(), unzGoToNextFile)(zip_.get())) {
      std::array<char, 1024> name{};
      unz_file_info64 info{};
      Entry entry;
      expect(INGOT_LIBRARY_FUNCTION(minizip(), unzGetCurrentFileInfo64)(zip_.get(), &info, name.data(), name.size() - 1,
                                                                        nullptr, 0, nullptr, 0));
      expect(INGOT_LIBRARY_FUNCTION(minizip(), unzGetFilePos64)(zip_.get(), &entry.position));
      entry.bytes = info.uncompressed_size;
      const std::string full = name.data();
      charge_.add(full.size() + 128);
      entries_[full.substr(full.find('/') + 1)] = entry;
    }
  }

  bool holds(const std::string& name) const { return entries_.contains(name); }

  /// Its bytes.
  Tensor read(const std::string& name) const {
    INGOT_CHECK(holds(name), invalid_model, "the archive has no {}", name);
    const Entry& entry = entries_.at(name);
    Tensor bytes(DType::uint8, {static_cast<int64_t>(std::min<uint64_t>(entry.bytes, INT64_MAX))});
    expect(INGOT_LIBRARY_FUNCTION(minizip(), unzGoToFilePos64)(zip_.get(), &entry.position));
    expect(INGOT_LIBRARY_FUNCTION(minizip(), unzOpenCurrentFile)(zip_.get()));
    for (std::span rest = bytes.values<uint8_t>(); !rest.empty();) {
      const int count = INGOT_LIBRARY_FUNCTION(minizip(), unzReadCurrentFile)(zip_.get(), rest.data(),
                                                                              std::min<size_t>(rest.size(), 1 << 30));
      expect(count > 0 ? UNZ_OK : UNZ_BADZIPFILE);
      rest = rest.subspan(count);
    }
    expect(INGOT_LIBRARY_FUNCTION(minizip(), unzCloseCurrentFile)(zip_.get()));  // It compares the checksums.
    return bytes;
  }

  Document read_json(const std::string& name) const {
    const Tensor bytes = read(name);
    return Document({static_cast<const char*>(bytes.data()), bytes.bytes()});
  }

 private:
  struct Entry {
    unz64_file_pos position{};
    uint64_t bytes = 0;
  };

  static void expect(int status) { INGOT_CHECK(status == UNZ_OK, invalid_model, "the archive is damaged"); }

  std::unique_ptr<void, int (*)(unzFile)> zip_;
  std::map<std::string, Entry> entries_;
  MemoryCharge charge_;
};

/// A tensor is a view of a storage, which others may share.
Tensor read_view(const Tensor& storage, const Json& meta) {
  const DType dtype = scalar_type(meta.at("dtype"));
  const Shape shape = declared_sizes(meta.at("sizes"));
  const Shape strides = declared_sizes(meta.at("strides"));
  const auto offset = meta.at("storage_offset").at("as_int").get<int64_t>();
  INGOT_CHECK(is_static(shape) && is_static(strides) && shape.size() == strides.size() && offset >= 0, invalid_model,
              "its layout is impossible");
  Tensor tensor(dtype == DType::boolean ? DType::uint8 : dtype, shape);
  if (tensor.size() == 0) return tensor.cast(dtype);
  const auto width = static_cast<int64_t>(size_of(dtype));
  int64_t last = offset;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    last = checked_add(last, checked_multiply(shape[axis] - 1, strides[axis]));
  INGOT_CHECK(last < storage.size() / width, invalid_model, "its storage is cut short");

  int outer = rank_of(shape);
  int64_t run = 1;
  while (outer > 0 && (shape[outer - 1] == 1 || strides[outer - 1] == run)) run *= shape[--outer];
  for (int64_t done = 0; done < tensor.size(); done += run) {
    int64_t from = offset;
    for (int64_t axis = outer - 1, rest = done / run; axis >= 0; rest /= shape[axis--])
      from += rest % shape[axis] * strides[axis];
    std::memcpy(static_cast<std::byte*>(tensor.data()) + done * width,
                static_cast<const std::byte*>(storage.data()) + from * width, run * width);
  }
  return tensor.cast(dtype);
}

Graph read_archive(const std::string& path, const ImportOptions& options) {
  const Archive archive(path);
  INGOT_CHECK(
      archive.holds("models/model.json") && archive.holds("data/weights/model_weights_config.json"), unsupported,
      "is not an exported program in the layout of PyTorch 2.9 and later; save it again with torch.export.save");
  TensorMap weights;
  for (const std::string kind : {"weights", "constants"}) {
    const Document config = archive.read_json(fmt::format("data/{0}/model_{0}_config.json", kind));
    for (const auto& entry : config.root.at("config").items()) {
      with_context(fmt::format("the tensor '{}'", entry.key()), [&] {
        const Json& stored = entry.value();
        INGOT_CHECK(!stored.at("use_pickle").get<bool>(), unsupported, "it is pickled, which Ingot does not run");
        weights[entry.key()] =
            read_view(archive.read(fmt::format("data/{}/{}", kind, stored.at("path_name").get<std::string>())),
                      stored.at("tensor_meta"));
      });
    }
  }
  return read_program(archive.read_json("models/model.json").root, weights, options);
}

}  // namespace
}  // namespace torch

Graph import_torch_archive(const std::string& path, const ImportOptions& options) {
  const Bytes head = InputFile(path).read(0, kFileKindBytes);
  return with_context(path, [&] {
    if (!head.text().starts_with("PK")) reject_foreign_file(head.text());
    return torch::blaming_the_json([&] { return torch::read_archive(path, options); });
  });
}

}  // namespace ingot
