// Mutations that libFuzzer's own rarely achieve, because they change a length: an extreme number in place of an
// ordinary one, and any change inside a nested protobuf message.
#include <algorithm>
#include <cstdint>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <string>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);  // NOLINT(readability-identifier-naming)

namespace {

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  std::string mutate(const std::string& data) {
    if (one_in(3)) return mutate_bytes(data);
    if (const auto fields = split_fields(data)) return mutate_message(*fields);
    return one_in(2) ? mutate_decimal(data) : mutate_bytes(data);
  }

 private:
  bool one_in(unsigned count) { return random_() % count == 0; }

  int64_t awkward_number() {
    if (!one_in(3)) return static_cast<int64_t>(random_() % 10) - 3;
    constexpr int kPowers[] = {8, 15, 16, 30, 31, 32, 33, 61, 62, 63};
    const uint64_t near_power = (uint64_t{1} << kPowers[random_() % std::size(kPowers)]) - random_() % 2;
    return static_cast<int64_t>(one_in(4) ? -near_power : near_power);
  }

  static std::string mutate_bytes(std::string data) {
    const size_t size = data.size();
    data.resize(size + 64);
    data.resize(LLVMFuzzerMutate(data.data(), size, data.size()));
    return data;
  }

  std::string mutate_decimal(std::string text) {
    constexpr const char* kDigits = "0123456789";
    const size_t first = text.find_first_of(kDigits, random_() % (text.size() + 1));
    if (first == std::string::npos) return mutate_bytes(text);
    return text.replace(first, text.find_first_not_of(kDigits, first) - first, std::to_string(awkward_number()));
  }

  /// Each field with its key. Nothing if `data` is no protobuf message.
  static std::optional<std::vector<std::string>> split_fields(const std::string& data) {
    std::vector<std::string> fields;
    try {
      protozero::pbf_reader reader(data);
      for (size_t start = 0; reader.next(); start += fields.back().size()) {
        reader.skip();
        fields.push_back(data.substr(start, data.size() - reader.length() - start));
      }
    } catch (const protozero::exception&) {
      return std::nullopt;
    }
    return fields.empty() ? std::nullopt : std::optional(fields);
  }

  std::string mutate_message(std::vector<std::string> fields) {
    // Half of the time the choice goes by length, so that a graph gets more turns than the version beside it.
    std::vector<double> lengths(fields.size());
    std::transform(fields.begin(), fields.end(), lengths.begin(),
                   [](const std::string& field) { return field.size(); });
    std::string& field =
        fields[one_in(2) ? random_() % fields.size()
                         : std::discrete_distribution<size_t>(lengths.begin(), lengths.end())(random_)];
    field = one_in(12) ? "" : one_in(12) ? field + field : mutate_field(field);
    std::string message;
    for (const std::string& each : fields) message += each;
    return message;
  }

  std::string mutate_field(const std::string& field) {
    protozero::pbf_reader reader(field);
    reader.next();
    std::string changed;
    protozero::pbf_writer writer(changed);
    if (reader.wire_type() == protozero::pbf_wire_type::varint) {
      writer.add_int64(reader.tag(), awkward_number());
    } else if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
      writer.add_bytes(reader.tag(), mutate_contents(reader.get_bytes()));
    } else {
      changed = field;
      changed[changed.size() - 1 - random_() % 2] = static_cast<char>(random_());  // A float's sign or exponent.
    }
    return changed;
  }

  /// Without the schema, a field's bytes may be a message, raw int64s, packed integers or text.
  std::string mutate_contents(std::string bytes) {
    if (const auto fields = split_fields(bytes)) return mutate_message(*fields);
    if (bytes.empty() || one_in(3)) return mutate_bytes(bytes);
    const int64_t number = awkward_number();
    if (bytes.size() % sizeof number == 0) {
      return bytes.replace(random_() % bytes.size() / sizeof number * sizeof number, sizeof number,
                           reinterpret_cast<const char*>(&number), sizeof number);
    }
    std::string varint;
    protozero::add_varint_to_buffer(&varint, number);
    return bytes.replace(random_() % bytes.size(), 1, varint);
  }

  std::minstd_rand random_;
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  return Mutator(seed).mutate({data, size}).copy(data, most);
}
