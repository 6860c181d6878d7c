// Ingot's calibration cache. docs/int8.md describes the format.
#include <xxhash.h>

#include <cmath>
#include <limits>

#include "base/checksum.h"
#include "base/error.h"
#include "base/text_file.h"
#include "quant/calibration.h"

namespace ingot::detail {
namespace {

constexpr std::string_view kCacheMagic = "ingot-calibration";
constexpr int64_t kCacheVersion = 2;

/// Over words, so that line ends and spacing do not matter.
uint64_t chain_checksum(uint64_t checksum, std::string_view text) {
  for (auto word = take_word(text); !word.empty(); word = take_word(text)) {
    checksum = XXH3_64bits_withSeed(word.data(), word.size(), checksum);
  }
  return checksum;
}

std::string escape_name(std::string_view name) {
  std::string word;
  for (const unsigned char c : name) {
    word += c <= ' ' || c > '~' || c == '%' ? fmt::format("%{:02x}", c) : std::string(1, static_cast<char>(c));
  }
  return word;
}

std::string unescape_name(std::string_view word) {
  std::string name;
  for (size_t i = 0; i < word.size(); ++i) {
    if (word[i] != '%') {
      name += word[i];
      continue;
    }
    const std::optional<uint64_t> code = parse_hex(word.substr(i + 1, 2));
    INGOT_CHECK(code, invalid_model, "'{}' is not a tensor's name", excerpt(word));
    name += static_cast<char>(*code);
    i += 2;
  }
  return name;
}

int64_t take_cache_integer(std::string_view& line, int64_t least, int64_t most) {
  const std::string_view word = take_word(line);
  const std::optional<int64_t> value = parse_integer(word);
  INGOT_CHECK(value && *value >= least && *value <= most, invalid_model, "'{}' is not a whole number from {} to {}",
              excerpt(word), least, most);
  return *value;
}

float take_cache_float(std::string_view& line) {
  const std::string_view word = take_word(line);
  const std::optional<double> value = parse_real(word);
  INGOT_CHECK(value && std::abs(*value) <= std::numeric_limits<float>::max(), invalid_model,
              "'{}' is not a finite number", excerpt(word));
  return static_cast<float>(*value);
}

CountedVector<float> take_cache_floats(std::string_view& line) {
  CountedVector<float> values;
  while (!line.empty()) values.push_back(take_cache_float(line));
  return values;
}

CountedVector<uint64_t> take_bins(std::string_view& line) {
  CountedVector<uint64_t> counts(Histogram::kBins);
  for (size_t i = 0; !line.empty() && i < counts.size(); ++i)
    counts[i] = take_cache_integer(line, 0, std::numeric_limits<int64_t>::max());
  return counts;
}

/// Floats are printed as doubles, which is how they are read, so that they come back exactly.
std::string floats_line(const std::string& start, std::span<const float> values) {
  std::string line = start;
  for (const double value : values) line += fmt::format(" {}", value);
  return values.empty() ? "" : line + '\n';
}

/// Says whether `keyword` is one of the choices'.
bool parse_choice(std::string_view keyword, std::string_view line, Choices& choices) {
  if (keyword == "checked") {
    choices.settings = parse_hex(take_word(line)).value_or(0);
    choices.evens_dense_inputs = take_cache_integer(line, 0, 1) != 0;
    choices.result = unescape_name(take_word(line));
    if (!line.empty()) choices.max_error = trim(line) == "inf" ? INFINITY : parse_real(trim(line)).value_or(0);
  } else if (keyword == "float") {
    choices.float_layers.push_back(unescape_name(take_word(line)));
  } else if (keyword == "shift") {
    const std::string name = unescape_name(take_word(line));
    choices.shifts[name] = take_cache_floats(line);
  } else {
    return false;
  }
  return true;
}

std::string print_choices(const Choices& choices) {
  std::string text =
      fmt::format("checked {:016x} {:d} {}{}\n", choices.settings, choices.evens_dense_inputs,
                  escape_name(choices.result), choices.max_error ? fmt::format(" {}", *choices.max_error) : "");
  for (const std::string& name : choices.float_layers) text += fmt::format("float {}\n", escape_name(name));
  for (const auto& [name, shift] : choices.shifts) text += floats_line("shift " + escape_name(name), shift);
  return text;
}

void parse_statistic(std::string_view keyword, std::string_view line, TensorStatistics& tensor) {
  constexpr int64_t kMostCount = std::numeric_limits<int64_t>::max();
  Histogram& histogram = tensor.histogram;
  if (keyword == "range") {
    histogram.min = take_cache_float(line);
    histogram.max = take_cache_float(line);
    INGOT_CHECK(histogram.min <= 0 && histogram.max >= 0, invalid_model, "the range does not include 0");
  } else if (keyword == "zeros") {
    histogram.zeros = take_cache_integer(line, 0, kMostCount);
  } else if (keyword == "bins") {
    histogram.exponent =
        static_cast<int>(take_cache_integer(line, Histogram::kLeastExponent, Histogram::kMostExponent));
    histogram.counts = take_bins(line);
  } else if (keyword == "negatives") {
    histogram.negatives = take_bins(line);
  } else if (keyword == "lows" || keyword == "highs" || keyword == "sizes") {
    (keyword == "lows" ? tensor.lows : keyword == "highs" ? tensor.highs : tensor.sizes) = take_cache_floats(line);
  } else {
    INGOT_CHECK(keyword == "means", invalid_model, "'{}' is not an entry of a calibration cache", excerpt(keyword));
    tensor.channel_axis = static_cast<int>(take_cache_integer(line, -1, 1));
    tensor.means = take_cache_floats(line);
  }
  INGOT_CHECK(line.empty(), invalid_model, "there is more than '{}' takes", keyword);
}

}  // namespace

bool is_native_cache(std::string_view text) { return take_word(text) == kCacheMagic; }

CalibrationData parse_native_cache(std::string_view text) {
  CalibrationData data;
  TensorStatistics* tensor = nullptr;
  Choices choices;
  uint64_t checksum = 0;
  bool ended = false;
  LineReader lines(text);
  while (const std::optional<std::string_view> whole = lines.next()) {
    with_context(fmt::format("line {}", lines.number()), [&] {
      INGOT_CHECK(!ended, invalid_model, "there is text after the end of the calibration cache");
      std::string_view line = *whole;
      const std::string_view keyword = take_word(line);
      if (keyword == kCacheMagic) {
        const int64_t version = take_cache_integer(line, 1, std::numeric_limits<int>::max());
        INGOT_CHECK(version <= kCacheVersion, unsupported,
                    "the calibration cache has format {}, from a newer release; this one reads format {}", version,
                    kCacheVersion);
      } else if (keyword == "network") {
        while (!line.empty()) data.network.insert(parse_hex(take_word(line)).value_or(0));
      } else if (keyword == "data") {
        data.data_hash = parse_hex(take_word(line)).value_or(0);
      } else if (keyword == "tensor") {
        tensor = &data.tensors[unescape_name(take_word(line))];
      } else if (keyword == "end") {
        const std::optional<uint64_t> stored = parse_hex(trim(line));
        INGOT_CHECK(stored && checksums_match(checksum, *stored), invalid_model,
                    "the calibration cache is damaged: its checksum is wrong");
        ended = true;
      } else if (!parse_choice(keyword, line, choices)) {
        INGOT_CHECK(tensor, invalid_model, "'{}' comes before any tensor", excerpt(keyword));
        parse_statistic(keyword, line, *tensor);
      }
    });
    checksum = chain_checksum(checksum, *whole);
  }
  INGOT_CHECK(ended, invalid_model, "the calibration cache is cut short");
  for (const auto& [name, each] : data.tensors) {
    const size_t channels = each.lows.size();
    INGOT_CHECK(each.highs.size() == channels && each.sizes.size() == channels &&
                    (channels == 0 || each.means.size() == channels),
                invalid_model, "the lists of tensor '{}' differ in length", excerpt(name));
  }
  if (choices.settings != 0) data.latest->choices = std::make_shared<Choices>(std::move(choices));
  return data;
}

std::string print_native_cache(const CalibrationData& data) {
  // What was read from format 1 has nothing that needs a later one.
  const bool knows_data = data.data_hash != 0;
  std::string text = fmt::format("{} {}\nnetwork", kCacheMagic, knows_data ? kCacheVersion : 1);
  for (const uint64_t hash : data.network) text += fmt::format(" {:016x}", hash);
  text += knows_data ? fmt::format("\ndata {:016x}\n", data.data_hash) : "\n";
  for (const auto& [name, tensor] : data.tensors) {
    const Histogram& histogram = tensor.histogram;
    text += fmt::format("tensor {}\nrange {} {}\nzeros {}\nbins {}", escape_name(name), double{histogram.min},
                        double{histogram.max}, histogram.zeros, histogram.exponent);
    for (const uint64_t count : used_counts(histogram.counts)) text += ' ' + std::to_string(count);
    if (!used_counts(histogram.negatives).empty()) text += "\nnegatives";
    for (const uint64_t count : used_counts(histogram.negatives)) text += ' ' + std::to_string(count);
    text += '\n' + floats_line(fmt::format("means {}", tensor.channel_axis), tensor.means) +
            floats_line("lows", tensor.lows) + floats_line("highs", tensor.highs) + floats_line("sizes", tensor.sizes);
  }
  if (const auto choices = data.choices()) text += print_choices(*choices);
  return text + fmt::format("end {:016x}\n", chain_checksum(0, text));
}

}  // namespace ingot::detail
