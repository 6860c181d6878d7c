// Protobuf's text form, read without a schema.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>
#include "base/memory.h"

namespace ingot::caffe {

/// A field, with either a value or fields of its own; the whole file is one too. Errors give the line.
/// Fields remember whether they were asked for, so that none is passed over silently.
struct Message {
  std::string_view name;  ///< Points into the text.
  int64_t line = 0;
  bool is_block = false;
  bool is_quoted = false;
  std::string value;
  CountedVector<Message> fields;
  mutable bool was_read = false;

  /// Every field of that name.
  std::vector<const Message*> all(std::string_view field) const;
  bool has(std::string_view field) const { return !all(field).empty(); }

  // These read a field that may stand once, and give `fallback`, or an empty block, if it is absent.
  const Message& block(std::string_view field) const;
  std::string text(std::string_view field, std::string_view fallback = "") const;
  int64_t integer(std::string_view field, int64_t fallback) const;
  double real(std::string_view field, double fallback) const;
  bool flag(std::string_view field, bool fallback) const;
  /// An enumerator's position in `names`. It may be written as its name or its number.
  int choice(std::string_view field, std::initializer_list<std::string_view> names, int fallback) const;

  std::vector<std::string> texts(std::string_view field) const;
  std::vector<int64_t> integers(std::string_view field) const;
  std::vector<double> reals(std::string_view field) const;
};

Message parse_prototxt(std::string_view text);

}  // namespace ingot::caffe
