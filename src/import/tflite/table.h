// A FlatBuffer read without its schema. Every access is checked against the file's bounds as it happens.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <vector>

namespace ingot::tflite {

/// Fields are numbered from 0 in the schema's order. An absent table has only absent fields.
class Table {
 public:
  Table() = default;
  static Table root(std::string_view file) { return {file, Table(file, 0).follow(0)}; }

  explicit operator bool() const { return position_ != 0; }

  template <class Scalar>
  Scalar scalar(int field, Scalar fallback = 0) const {
    const size_t position = find(field);
    return position == 0 ? fallback : read<Scalar>(position);
  }
  int64_t integer(int field, int32_t fallback = 0) const { return scalar<int32_t>(field, fallback); }
  /// An enumerator or a flag.
  int byte(int field) const { return scalar<uint8_t>(field); }

  Table table(int field) const;
  /// A string, or a vector of elements that have `width` bytes each.
  std::string_view bytes(int field, size_t width = 1) const;
  template <class Stored, class Wanted = Stored>
  std::vector<Wanted> list(int field) const {
    const std::string_view stored = bytes(field, sizeof(Stored));
    std::vector<Wanted> values(stored.size() / sizeof(Stored));
    for (size_t i = 0; i < values.size(); ++i) values[i] = read<Stored>(offset_of(stored) + i * sizeof(Stored));
    return values;
  }
  std::vector<int64_t> integers(int field) const { return list<int32_t, int64_t>(field); }
  std::vector<Table> tables(int field) const;
  /// Part of the file, for data that lies behind the FlatBuffer.
  std::string_view range(uint64_t offset, uint64_t size) const;

 private:
  Table(std::string_view file, size_t position) : file_(file), position_(position) {}

  template <class Scalar>
  Scalar read(size_t position) const {
    Scalar value{};
    std::memcpy(&value, range(position, sizeof value).data(), sizeof value);
    return value;
  }
  size_t offset_of(std::string_view part) const { return part.data() - file_.data(); }
  /// Where the offset stored at `position` points.
  size_t follow(size_t position) const { return position + read<uint32_t>(position); }
  /// Where a field is stored; 0 if it is absent.
  size_t find(int field) const;

  std::string_view file_;
  size_t position_ = 0;
};

}  // namespace ingot::tflite
