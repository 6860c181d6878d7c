#include "import/tflite/table.h"

#include "base/error.h"

namespace ingot::tflite {

std::string_view Table::range(uint64_t offset, uint64_t size) const {
  INGOT_CHECK(offset <= file_.size() && size <= file_.size() - offset, invalid_model,
              "damaged or cut short: it points outside its {} bytes", file_.size());
  return file_.substr(offset, size);
}

size_t Table::find(int field) const {
  if (position_ == 0) return 0;
  // A table starts with the distance back to its list of field offsets, which starts with its own size and the table's.
  const size_t list = position_ - read<int32_t>(position_);
  const size_t entry = sizeof(uint16_t) * (2 + field);
  const uint16_t offset = entry < read<uint16_t>(list) ? read<uint16_t>(list + entry) : 0;
  return offset == 0 ? 0 : position_ + offset;
}

Table Table::table(int field) const {
  const size_t position = find(field);
  return position == 0 ? Table() : Table(file_, follow(position));
}

std::string_view Table::bytes(int field, size_t width) const {
  const size_t position = find(field);
  if (position == 0) return {};
  const size_t vector = follow(position);
  return range(vector + sizeof(uint32_t), read<uint32_t>(vector) * width);
}

std::vector<Table> Table::tables(int field) const {
  const std::string_view offsets = bytes(field, sizeof(uint32_t));
  std::vector<Table> tables;
  for (size_t i = 0; i < offsets.size(); i += sizeof(uint32_t))
    tables.push_back({file_, follow(offset_of(offsets) + i)});
  return tables;
}

}  // namespace ingot::tflite
