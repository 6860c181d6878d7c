#include "graph/data.h"
#include "graph/graph.h"

namespace ingot {
namespace {

constexpr std::string_view kStateKey = "ingot.state:";

}  // namespace

const Metadata& Graph::metadata() const {
  static const Metadata none;
  return data_->metadata ? *data_->metadata : none;
}

void Graph::set_metadata(const std::string& key, const std::string& text) {
  data_->charge.add(key.size() + text.size() + 128);
  if (data_->metadata.use_count() != 1) data_->metadata = std::make_shared<Metadata>(metadata());
  text.empty() ? void(data_->metadata->erase(key)) : void(data_->metadata->insert_or_assign(key, text));
}

std::map<std::string, std::string> Graph::states() const {
  std::map<std::string, std::string> outputs;
  for (const auto& [key, output] : metadata()) {
    if (key.starts_with(kStateKey)) outputs[key.substr(kStateKey.size())] = output;
  }
  return outputs;
}

void mark_state(const Value& input, const Value& output) {
  input.graph().set_metadata(std::string(kStateKey) + input.name(), output.name());
}

}  // namespace ingot
