// Label files: which form one has, and the forms with a class on each line.
#include "vision/labels.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/text_file.h"
#include "ingot/text.h"
#include "ingot/vision.h"

namespace ingot {
namespace {

using Lines = std::vector<std::string>;

/// A vocabulary may start with "[PAD]" or "{", so a bracket alone does not make JSON.
bool starts_like_json(std::string_view text) {
  text = trim(text);
  if (!text.starts_with('[') && !text.starts_with('{')) return false;
  const std::string_view rest = trim(text.substr(1));
  return rest.empty() || rest.find_first_of("\"'[]{}") == 0 || rest.starts_with("null") ||
         (rest[0] >= '0' && rest[0] <= '9' && (text[0] == '{' || text.find(']') == text.size() - 1));
}

std::string_view unquoted(std::string_view name) {
  const bool quoted = name.size() >= 2 && name.front() == name.back() && (name[0] == '"' || name[0] == '\'');
  return quoted ? name.substr(1, name.size() - 2) : name;
}

/// "7 seven", "7: seven", "7,seven", "7. seven" and so on, or a number alone. Not "7up", "7.5" or "7-9".
std::optional<NumberedLabel> split_number(std::string_view line) {
  const size_t digits = std::min(line.find_first_not_of("0123456789\""), line.size());
  const std::optional<int64_t> number = parse_integer(unquoted(line.substr(0, digits)));
  if (!number) return std::nullopt;
  std::string_view name = trim(line.substr(digits));
  const bool after_space = name.size() < line.size() - digits;
  const bool before_space = name.size() > 1 && is_space(name[1]);
  if (name.find_first_of(":,;=") == 0 || (name.find_first_of(".)-") == 0 && before_space)) {
    name = trim(name.substr(1));
  } else if (!name.empty() && !after_space) {
    return std::nullopt;
  }
  return NumberedLabel{*number, std::string(unquoted(name))};
}

/// As "20 km/h" and "30 km/h" do.
bool have_one_name(const std::vector<NumberedLabel>& entries) {
  const auto is_same = [&](const NumberedLabel& entry) { return entry.name == entries[0].name; };
  return entries.size() > 1 && std::ranges::all_of(entries, is_same);
}

/// The lines as numbers with names, below any heading. None if they are plain names.
std::vector<NumberedLabel> numbered_lines(const Lines& names) {
  std::vector<NumberedLabel> entries;
  std::string heading;
  std::string_view stray;
  for (const std::string& line : names) {
    if (std::optional<NumberedLabel> entry = split_number(line)) {
      entries.push_back(std::move(*entry));
    } else if (entries.empty()) {
      heading += line;
    } else if (line.find_first_not_of(",;") != std::string::npos) {  // Not a spreadsheet's empty row.
      stray = line;
    }
  }
  const auto named = std::ranges::count_if(entries, [](const NumberedLabel& entry) { return !entry.name.empty(); });
  if (named * 2 <= std::ssize(names) || have_one_name(entries)) return {};
  const bool starts_at_zero = entries[0].number == 0;
  INGOT_CHECK(stray.empty() || !starts_at_zero, invalid_argument,
              "most lines start with a class's number, but '{}' does not", excerpt(stray));
  const bool heading_is_a_name = !heading.empty() && heading.find_first_of("#:,;\t") == std::string::npos;
  if (!stray.empty() || (heading_is_a_name && !starts_at_zero)) return {};
  return entries;
}

/// Whether the numbers belong to the names, as in "50 cents" and "2 euros".
bool numbers_are_quantities(const std::vector<NumberedLabel>& entries, int64_t classes) {
  std::set<int64_t> numbers;
  for (const NumberedLabel& entry : entries) numbers.insert(entry.number);
  const int64_t count = std::ssize(entries);
  if (classes == count) return std::ssize(numbers) < count || *numbers.rbegin() > count;
  INGOT_CHECK(*numbers.begin() == 0 || *numbers.rbegin() < std::max(classes, 2 * count + 1), invalid_argument,
              "the numbers from {} to {} may be those of classes, or part of the names; write the labels as a JSON "
              "list or map",
              *numbers.begin(), *numbers.rbegin());
  return false;
}

/// Some editors and transfers double every line end.
bool is_double_spaced(const Lines& lines) {
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].empty() != (i % 2 == 1)) return false;
  }
  return lines.size() >= 5;
}

Lines parse_label_lines(const Lines& lines, int64_t classes) {
  Lines names = lines;
  std::erase(names, "");
  const std::vector<NumberedLabel> entries = numbered_lines(names);
  if (!entries.empty() && !numbers_are_quantities(entries, classes)) return labels_by_number(entries, classes);
  for (const std::string& line : names) {
    INGOT_CHECK(!line.starts_with("names:") && line != "item {" && line != "item{", unsupported,
                "is YAML or a label map in protobuf text; write the names one on each line, or as JSON");
  }
  if (std::ssize(lines) == classes) return lines;
  return std::ssize(names) == classes || is_double_spaced(lines) ? names : lines;
}

}  // namespace

std::vector<std::string> labels_by_number(const std::vector<NumberedLabel>& entries, int64_t classes) {
  constexpr int64_t kMostClasses = 1 << 20;
  const int64_t count = std::ssize(entries);
  std::set<int64_t> numbers;
  for (const auto& [number, name] : entries) {
    INGOT_CHECK(number >= 0 && number <= std::max({kMostClasses, classes, count}), invalid_argument,
                "{} cannot be the number of a class", number);
    INGOT_CHECK(numbers.insert(number).second, invalid_argument, "class {} is named twice, the second time as '{}'",
                number, excerpt(name));
  }
  if (numbers.empty()) return {};
  const bool counts_from_one = *numbers.begin() == 1 && *numbers.rbegin() == count;
  INGOT_CHECK(!counts_from_one || classes == count || classes == count + 1, invalid_argument,
              "the numbers start at 1, so '{}' may be class 0 or class 1; number the classes from 0, with a name for "
              "any background",
              excerpt(std::ranges::find(entries, 1, &NumberedLabel::number)->name));
  const int64_t first = counts_from_one && classes == count ? 1 : 0;
  std::vector<std::string> names(*numbers.rbegin() + 1 - first);
  for (const auto& [number, name] : entries) names[number - first] = name;
  return names;
}

std::vector<std::string> read_labels(const std::string& path, int64_t classes) {
  const Lines lines = read_lines(path);
  const std::string text = join(lines, "\n");
  const bool is_json = lower_case(path).ends_with(".json") || starts_like_json(text);
  Lines labels = with_context(
      path, [&] { return is_json ? parse_json_labels(text, classes) : parse_label_lines(lines, classes); });
  INGOT_CHECK(!labels.empty(), invalid_argument, "{}: holds no labels", path);
  if (classes > 0 && std::ssize(labels) != classes) {
    log_message(LogLevel::warning, fmt::format("{} has {} labels for {} classes, so the names may be wrong", path,
                                               labels.size(), classes));
  }
  return labels;
}

}  // namespace ingot
