#include "import/common/wire.h"

#include <bit>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"

namespace ingot {

void WireField::expect(Kind kind) const {
  INGOT_CHECK(kind == kind_, invalid_model, "damaged or of another format: field {} has the wrong type", number_);
}

int64_t WireField::integer() const {
  expect(Kind::varint);
  return static_cast<int64_t>(bits_);
}

double WireField::real() const {
  expect(Kind::fixed64);
  return std::bit_cast<double>(bits_);
}

std::string_view WireField::bytes() const {
  expect(Kind::bytes);
  return bytes_;
}

void WireField::append_to(std::vector<int64_t>& values) const {
  if (kind_ != Kind::bytes) return values.push_back(integer());
  const char* end = bytes_.data() + bytes_.size();
  for (const char* next = bytes_.data(); next != end;) {
    values.push_back(static_cast<int64_t>(protozero::decode_varint(&next, end)));
  }
}

template <class Real>
void WireField::append_reals(std::vector<Real>& values, Kind single) const {
  const std::string_view stored =
      kind_ == single ? std::string_view(reinterpret_cast<const char*>(&bits_), sizeof(Real)) : bytes();
  INGOT_CHECK(stored.size() % sizeof(Real) == 0, invalid_model, "damaged: field {} ends inside a number", number_);
  const size_t before = values.size();
  values.resize(before + stored.size() / sizeof(Real));
  if (!stored.empty()) std::memcpy(&values[before], stored.data(), stored.size());
}

void WireField::append_to(std::vector<float>& values) const { append_reals(values, Kind::fixed32); }

void WireField::append_to(std::vector<double>& values) const { append_reals(values, Kind::fixed64); }

void for_each_field(std::string_view message, const std::function<void(const WireField&)>& visit) {
  using Kind = WireField::Kind;
  try {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
      const uint32_t number = reader.tag();
      if (reader.wire_type() == protozero::pbf_wire_type::varint) {
        visit({number, Kind::varint, reader.get_uint64(), {}});
      } else if (reader.wire_type() == protozero::pbf_wire_type::fixed64) {
        visit({number, Kind::fixed64, reader.get_fixed64(), {}});
      } else if (reader.wire_type() == protozero::pbf_wire_type::fixed32) {
        visit({number, Kind::fixed32, reader.get_fixed32(), {}});
      } else {
        const protozero::data_view view = reader.get_view();
        visit({number, Kind::bytes, 0, {view.data(), view.size()}});
      }
    }
  } catch (const protozero::end_of_buffer_exception&) {
    fail(ErrorCode::invalid_model, "cut short, or of another format: a field runs past the end");
  } catch (const protozero::exception&) {
    fail(ErrorCode::invalid_model, "damaged or of another format: it is not a protobuf message");
  }
}

}  // namespace ingot
