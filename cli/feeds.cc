#include "feeds.h"

#include <fmt/core.h>

#include <algorithm>

namespace ingot::cli {
namespace {

bool needs_a_run_for_each(const std::vector<Tensor>& pictures, const Port& port, const Preprocessing& how) {
  if (pictures.size() < 2) return false;
  const Shape shape = port.has_shape ? port.shape : Shape(4, kFree);
  if (shape.size() < 3 || std::count(shape.end() - 3, shape.end(), kFree) == 0) return false;
  if (shape.size() == 4 && shape[0] == 1) return true;
  const Shape first = preprocess({pictures[0]}, port, how).shape();
  return std::any_of(pictures.begin(), pictures.end(), [&](const Tensor& picture) {
    return picture.shape() != pictures[0].shape() && preprocess({picture}, port, how).shape() != first;
  });
}

/// An array with a row for each picture gives each run its own. Any other goes to every run whole.
Tensor array_for_run(const Tensor& array, const Port& port, int64_t run, int64_t runs) {
  Shape shape = array.shape();
  if (shape.empty() || shape[0] != runs || (port.has_shape && port.shape[0] != kFree)) return array;
  shape[0] = 1;
  const size_t bytes = array.bytes() / runs;
  return Tensor::copy_of(array.dtype(), shape, {static_cast<const std::byte*>(array.data()) + run * bytes, bytes});
}

void add_to_each_run(const GivenInput& input, const Port& port, const Preprocessing& how, std::vector<Feed>& feeds) {
  const int64_t runs = std::ssize(feeds);
  const int64_t count = std::ssize(input.paths);
  if (count != 1 && count != runs) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("input '{}' has {} pictures, but another has {}", port.name, count, runs));
  }
  const Tensor only = count == 1 ? input_tensor(input, port, how) : Tensor();
  for (int64_t run = 0; run < runs; ++run) {
    const GivenInput& own =
        feeds[run].given.emplace_back(only ? input : GivenInput{input.name, {input.paths[run]}, {input.pictures[run]}});
    feeds[run].inputs[port.name] = only ? array_for_run(only, port, run, runs) : input_tensor(own, port, how);
  }
}

void note_originals(Feed& feed, const Port& port, const Preprocessing& how) {
  for (const Tensor& picture : feed.picture_input()->pictures)
    feed.originals.push_back({picture.shape()[0], picture.shape()[1], place_picture(picture, port, how)});
}

}  // namespace

Port settled_port(const Graph& graph, const std::string& name, const Shapes& shapes) {
  Port port = find_input(graph, name);
  const auto given = shapes.find(shapes.contains(port.name) ? port.name : "");
  if (given == shapes.end() || given->second.size() != port.shape.size()) return port;
  for (size_t axis = 1; axis < port.shape.size(); ++axis) {
    if (port.shape[axis] == kFree) port.shape[axis] = given->second[axis];
  }
  return port;
}

Feed picture_feed(const std::string& path, const Tensor& picture, const Port& port, const Preprocessing& how) {
  Feed feed{{{port.name, {path}, {picture}}}};
  Port single = port;
  if (single.shape.size() == 4) single.shape[0] = 1;
  feed.inputs[port.name] = input_tensor(feed.given[0], single, how);
  note_originals(feed, port, how);
  return feed;
}

const GivenInput* Feed::picture_input() const {
  const auto found =
      std::find_if(given.begin(), given.end(), [](const GivenInput& input) { return !input.pictures.empty(); });
  return found == given.end() ? nullptr : &*found;
}

std::vector<Feed> make_feeds(const Graph& graph, std::vector<GivenInput> given, const Shapes& shapes,
                             const Preprocessing& how) {
  std::map<std::string, Port> ports;
  size_t runs = 1;
  for (GivenInput& input : given) {
    const Port port = settled_port(graph, input.name, input.pictures.empty() ? Shapes() : shapes);
    input.name = port.name;
    if (!ports.emplace(port.name, port).second) {
      throw CLI::ValidationError("--input", fmt::format("'{}' is given both with and without its name", port.name));
    }
    if (needs_a_run_for_each(input.pictures, port, how)) runs = input.pictures.size();
  }
  std::vector<Feed> feeds(runs);
  for (const GivenInput& input : given) {
    if (runs > 1) {
      add_to_each_run(input, ports[input.name], how, feeds);
    } else {
      feeds[0].given.push_back(input);
      feeds[0].inputs[input.name] = input_tensor(input, ports[input.name], how);
    }
  }
  for (Feed& feed : feeds) {
    if (const GivenInput* input = feed.picture_input()) note_originals(feed, ports[input->name], how);
  }
  return feeds;
}

}  // namespace ingot::cli
