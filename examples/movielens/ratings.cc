#include "movielens/ratings.h"

#include <fmt/core.h>

#include <charconv>
#include <string_view>

#include "ingot/error.h"
#include "ingot/text.h"

namespace examples {
namespace {

[[noreturn]] void reject_ratings(const std::string& message) {
  throw ingot::Error(ingot::ErrorCode::invalid_argument, message);
}

/// "7" or "[7, 8, 9]".
template <class Number>
std::vector<Number> parse_numbers(std::string_view text) {
  constexpr std::string_view kSeparators = " \t,[]";
  std::vector<Number> numbers;
  for (size_t start = 0; (start = text.find_first_not_of(kSeparators, start)) != std::string_view::npos;) {
    const std::string_view word = text.substr(start, text.find_first_of(kSeparators, start) - start);
    const auto [end, error] = std::from_chars(word.begin(), word.end(), numbers.emplace_back());
    if (error != std::errc() || end != word.end() || numbers.back() < 0) {
      reject_ratings(fmt::format("'{}' is not an id or a probability", word.substr(0, 40)));
    }
    start += word.size();
  }
  return numbers;
}

template <class Number>
Number parse_number(std::string_view text) {
  const std::vector<Number> numbers = parse_numbers<Number>(text);
  if (numbers.size() != 1) reject_ratings(fmt::format("expected one number, but found '{}'", text));
  return numbers[0];
}

/// Lines are "key : value". Those with other keys list the ten best items, or separate users.
void add_line(std::vector<User>& users, std::string_view line) {
  const std::string_view key = line.substr(0, line.find_first_of(" \t:"));
  const std::string_view value = line.substr(line.find(':') + 1);
  if (key == "user") users.push_back({.id = parse_number<int32_t>(value)});
  if (users.empty()) return;
  User& user = users.back();
  if (key == "items" && !user.items.empty()) reject_ratings("a second list of items for one user");
  if (key == "items") user.items = parse_numbers<int32_t>(value);
  if (key == "predicted_max_rating_item") user.expected_item = parse_number<int32_t>(value);
  if (key == "predicted_max_rating_prob") user.expected_probability = parse_number<float>(value);
}

}  // namespace

std::vector<User> read_ratings(const std::string& path, int64_t count) {
  const std::vector<std::string> lines = ingot::read_lines(path);
  std::vector<User> users;
  for (size_t i = 0; i < lines.size() && std::ssize(users) <= count; ++i) {
    try {
      add_line(users, lines[i]);
    } catch (const ingot::Error& error) {
      reject_ratings(fmt::format("{}: line {}: {}", path, i + 1, error.what()));
    }
  }
  if (std::ssize(users) < count) {
    reject_ratings(fmt::format("{}: has {} users, but -b asks for {}", path, users.size(), count));
  }
  users.resize(count);
  for (const User& user : users) {
    if (user.items.empty() || user.expected_item < 0 || user.expected_probability < 0) {
      reject_ratings(fmt::format("{}: user {} lacks its items or its prediction", path, user.id));
    }
    if (user.items.size() != users[0].items.size()) {
      reject_ratings(fmt::format("{}: user {} has {} items, but the first has {}", path, user.id, user.items.size(),
                                 users[0].items.size()));
    }
  }
  return users;
}

}  // namespace examples
