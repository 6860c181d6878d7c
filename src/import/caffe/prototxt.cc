#include "import/caffe/prototxt.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/text.h"
#include "base/text_file.h"
#include "ingot/library.h"

namespace ingot::caffe {
namespace {

class PrototxtParser {
 public:
  explicit PrototxtParser(std::string_view text) : rest_(text) {}

  /// Reads fields up to `closer`, or with none to the end of the text.
  void parse_fields(Message& parent, char closer, int64_t depth) {
    INGOT_CHECK(depth <= limits().nesting, limit_exceeded, "line {}: blocks are nested more than {} deep", line_,
                limits().nesting);
    while (skip_blanks(), !rest_.empty()) {
      if (closer && accept(closer)) return;
      const std::string_view name = bare_word("a field's name");
      const bool has_colon = accept(':');
      if (!accept('[')) {
        parse_value(parent, name, has_colon, depth);
      } else if (!accept(']')) {
        do parse_value(parent, name, has_colon, depth);
        while (accept(','));
        if (!accept(']')) unexpected("']'");
      }
      if (!accept(',')) accept(';');
    }
    INGOT_CHECK(!closer, invalid_model, "the block '{}' on line {} is never closed", parent.name, parent.line);
  }

 private:
  void parse_value(Message& parent, std::string_view name, bool has_colon, int64_t depth) {
    skip_blanks();
    Message& field = parent.fields.emplace_back(Message{.name = name, .line = line_});
    if (const bool brace = accept('{'); brace || accept('<')) {
      field.is_block = true;
      return parse_fields(field, brace ? '}' : '>', depth + 1);
    }
    if (!has_colon) unexpected(fmt::format("':' or '{{' after '{}'", excerpt(name)));
    while (skip_blanks(), rest_.starts_with('"') || rest_.starts_with('\'')) {
      field.is_quoted = true;
      append_string(field.value);
    }
    if (!field.is_quoted) field.value = bare_word("a value");
  }

  void append_string(std::string& value) {
    const char quote = take();
    const auto next = [&] {
      INGOT_CHECK(!rest_.empty() && rest_[0] != '\n', invalid_model, "line {}: a string is never closed", line_);
      return take();
    };
    const auto at_octal = [&] { return !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '7'; };
    for (char c = next(); c != quote; c = next()) {
      if (c == '\\' && at_octal()) {  // how protobuf writes every byte outside ASCII
        int code = 0;
        for (int digits = 0; digits < 3 && at_octal(); ++digits) code = code * 8 + (take() - '0');
        c = static_cast<char>(code);
      } else if (c == '\\') {
        c = next();
        if (const size_t known = std::string_view("nrt").find(c); known != std::string_view::npos) c = "\n\r\t"[known];
      }
      value += c;
    }
  }

  std::string_view bare_word(std::string_view wanted) {
    const auto end = std::find_if_not(rest_.begin(), rest_.end(), [](char c) {
      return (c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || c == '.' || c == '+' ||
             c == '-';
    });
    const std::string_view word(rest_.begin(), end);
    if (word.empty()) unexpected(wanted);
    rest_.remove_prefix(word.size());
    return word;
  }

  char take() {
    const char c = rest_[0];
    rest_.remove_prefix(1);
    if (c == '\n' || (c == '\r' && !rest_.starts_with('\n'))) ++line_;
    return c;
  }

  void skip_blanks() {
    while (!rest_.empty() && (is_space(rest_[0]) || rest_[0] == '#')) {
      if (take() == '#') rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
    }
  }

  bool accept(char c) {
    skip_blanks();
    if (!rest_.starts_with(c)) return false;
    take();
    return true;
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    fail(ErrorCode::invalid_model, "line {}: expected {}, but found {}", line_, wanted,
         rest_.empty() ? "the end" : "'" + excerpt(rest_.substr(0, rest_.find_first_of("\r\n"))) + "'");
  }

  std::string_view rest_;
  int64_t line_ = 1;
};

[[noreturn]] void wrong_value(const Message& field, std::string_view wanted) {
  fail(ErrorCode::invalid_model, "line {}: {} must be {}, not {}", field.line, field.name, wanted,
       field.is_block ? "a block" : "'" + excerpt(field.value) + "'");
}

const Message* single_field(const Message& parent, std::string_view name) {
  const std::vector<const Message*> found = parent.all(name);
  INGOT_CHECK(found.size() <= 1, invalid_model, "line {}: {} is given twice", found[1]->line, name);
  return found.empty() ? nullptr : found[0];
}

std::string field_text(const Message& field) {
  if (field.is_block) wrong_value(field, "text");
  return field.value;
}

/// Caffe's integers have 32 bits, so sums and products of two of them are safe.
int64_t field_integer(const Message& field) {
  const auto number = parse_integer(field.value);
  if (!number || *number < std::numeric_limits<int32_t>::min() || *number > std::numeric_limits<int32_t>::max()) {
    wrong_value(field, "a 32-bit integer");
  }
  return *number;
}

double field_real(const Message& field) {
  std::string_view text = field.value;
  auto number = parse_real(text);
  if (!number && (text.ends_with('f') || text.ends_with('F'))) number = parse_real(text.substr(0, text.size() - 1));
  if (!number) wrong_value(field, "a number");
  return *number;
}

template <class Convert>
auto field_values(const Message& parent, std::string_view name, Convert convert) {
  std::vector<decltype(convert(parent))> values;
  for (const Message* field : parent.all(name)) values.push_back(convert(*field));
  return values;
}

}  // namespace

std::vector<const Message*> Message::all(std::string_view field) const {
  if (!is_block) wrong_value(*this, "a block");
  std::vector<const Message*> found;
  for (const Message& candidate : fields) {
    if (candidate.name != field) continue;
    candidate.was_read = true;
    found.push_back(&candidate);
  }
  return found;
}

const Message& Message::block(std::string_view field) const {
  static const Message empty{.is_block = true};
  const Message* found = single_field(*this, field);
  return found ? *found : empty;
}

std::string Message::text(std::string_view field, std::string_view fallback) const {
  const Message* found = single_field(*this, field);
  return found ? field_text(*found) : std::string(fallback);
}

int64_t Message::integer(std::string_view field, int64_t fallback) const {
  const Message* found = single_field(*this, field);
  return found ? field_integer(*found) : fallback;
}

double Message::real(std::string_view field, double fallback) const {
  const Message* found = single_field(*this, field);
  return found ? field_real(*found) : fallback;
}

bool Message::flag(std::string_view field, bool fallback) const {
  return choice(field, {"false", "true"}, fallback ? 1 : 0) == 1;
}

int Message::choice(std::string_view field, std::initializer_list<std::string_view> names, int fallback) const {
  const Message* found = single_field(*this, field);
  if (!found) return fallback;
  int position = 0;
  for (const std::string_view option : names) {
    if (lower_case(found->value) == lower_case(option) || parse_integer(found->value) == position) return position;
    ++position;
  }
  wrong_value(*found, join({names.begin(), names.end()}, " or "));
}

std::vector<std::string> Message::texts(std::string_view field) const { return field_values(*this, field, field_text); }

std::vector<int64_t> Message::integers(std::string_view field) const {
  return field_values(*this, field, field_integer);
}

std::vector<double> Message::reals(std::string_view field) const { return field_values(*this, field, field_real); }

Message parse_prototxt(std::string_view text) {
  Message root{.is_block = true};
  PrototxtParser(text).parse_fields(root, '\0', 0);
  return root;
}

}  // namespace ingot::caffe
