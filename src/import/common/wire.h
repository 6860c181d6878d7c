// Protobuf's wire format, for messages that are small enough to pick apart by hand.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

namespace ingot {

/// One field of a message. Asking for a kind of value that it does not hold is an error.
class WireField {
 public:
  enum class Kind : uint8_t { varint, fixed64, bytes, fixed32 };

  WireField(uint32_t number, Kind kind, uint64_t bits, std::string_view bytes)
      : number_(number), kind_(kind), bits_(bits), bytes_(bytes) {}

  uint32_t number() const { return number_; }
  int64_t integer() const;
  double real() const;
  /// A string or a message.
  std::string_view bytes() const;

  // These read a repeated field, packed or not.
  void append_to(std::vector<int64_t>& values) const;
  void append_to(std::vector<float>& values) const;
  void append_to(std::vector<double>& values) const;

 private:
  void expect(Kind kind) const;
  template <class Real>
  void append_reals(std::vector<Real>& values, Kind single) const;

  uint32_t number_;
  Kind kind_;
  uint64_t bits_;
  std::string_view bytes_;
};

/// Visits the fields in the order that they are stored. Throws if the message is damaged.
void for_each_field(std::string_view message, const std::function<void(const WireField&)>& visit);

/// The elements of a message whose field 1 is a list of numbers.
template <class Number>
std::vector<Number> wire_list(std::string_view message) {
  std::vector<Number> values;
  for_each_field(message, [&](const WireField& field) {
    if (field.number() == 1) field.append_to(values);
  });
  return values;
}

}  // namespace ingot
