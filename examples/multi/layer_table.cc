#include "multi/layer_table.h"

#include <fmt/core.h>

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>
#include <utility>

#include "ingot/ingot.h"

namespace examples {
namespace {

using namespace ingot;
using nlohmann::json;

[[noreturn]] void reject(const std::string& message) { throw Error(ErrorCode::invalid_model, message); }

/// Runs `work`, and puts `where` before the message of any mistake that it finds.
template <class Work>
auto within(const std::string& where, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Error(error.code(), where + ": " + error.what());
  } catch (const json::exception& error) {
    const std::string message = error.what();
    reject(where + ": " + message.substr(message.find("] ") + 2));  // without the library's own number
  }
}

/// The library would round a fraction without a word.
int64_t whole(const json& number) {
  if (!number.is_number()) reject(fmt::format("a whole number is needed, not a {}", number.type_name()));
  const auto value = number.get<double>();
  if (value != std::trunc(value) || std::abs(value) >= 0x1p63)
    reject(fmt::format("a whole number is needed, not {}", value));
  return number.get<int64_t>();
}

Ints wholes(const json& list) {
  Ints numbers;
  for (const json& number : list.get_ref<const json::array_t&>()) numbers.push_back(whole(number));
  return numbers;
}

Ints wholes_or(const json& layer, const char* key, const Ints& fallback) {
  return layer.contains(key) ? wholes(layer[key]) : fallback;
}

DType type_of_entry(const json& entry) {
  for (const DType dtype : {DType::uint8, DType::int8, DType::int32, DType::float32}) {
    if (entry.at("dtype").get<std::string>() == to_string(dtype)) return dtype;
  }
  reject("the type must be uint8, int8, int32 or float32");
}

class TableBuilder {
 public:
  TableBuilder(const json& table, std::string weights_path) : table_(table), weights_path_(std::move(weights_path)) {}

  Graph build() {
    const std::string input = table_.at("input");
    within("tensor '" + input + "'",
           [&] { graph_.input(input, wholes(entry(input).at("shape")), type_of_entry(entry(input))); });
    for (const json& layer : table_.at("ops")) {
      const std::string name = layer.at("name");
      graph_.begin_layer(name);
      within("layer '" + name + "'", [&] {
        inputs_read_ = 0;
        const Value result = compute(layer);
        if (inputs_read_ < layer.at("inputs").size()) reject("has too many inputs");
        store(layer.at("output"), result);
      });
    }
    graph_.output(graph_.value(table_.at("output").get<std::string>()));
    return graph_;
  }

 private:
  const json& entry(const std::string& name) const { return table_.at("tensors").at(name); }

  static std::pair<Tensor, Tensor> scale_and_zero(const json& entry) {
    const auto scale = entry.at("scale").get<float>();
    const int64_t zero = whole(entry.at("zero_point"));
    const Tensor narrowed = Tensor::scalar(zero).cast(type_of_entry(entry));
    if (!std::isnormal(scale) || scale < 0) reject("a scale must be above 0");
    if (narrowed.cast(DType::int64).values<int64_t>()[0] != zero)
      reject(fmt::format("zero point {} is out of range", zero));
    return {Tensor::scalar(scale), narrowed};
  }

  Tensor random_constant(const json& entry, DType dtype, const Shape& shape) {
    Tensor values(DType::float32, shape);
    const auto centre = entry.value("zero_point", 0.0F);
    for (float& value : values.values<float>()) value = centre + static_cast<float>(random_() % 33) - 16;
    return values.cast(dtype);
  }

  Tensor constant(const json& entry) {
    const DType dtype = type_of_entry(entry);
    const Shape shape = wholes(entry.at("shape"));
    const Tensor tensor = weights_path_.empty() ? random_constant(entry, dtype, shape)
                                                : read_raw(weights_path_, whole(entry.at("offset")), shape, dtype);
    if (std::cmp_not_equal(whole(entry.at("bytes")), tensor.bytes())) {
      reject(fmt::format("its shape takes {} bytes, not {}", tensor.bytes(), whole(entry.at("bytes"))));
    }
    return tensor;
  }

  /// The real numbers that a layer's input stands for; no value if it has no such input.
  Value real(const json& layer, size_t position, bool is_depthwise_kernel = false) {
    if (position >= layer.at("inputs").size()) return {};
    ++inputs_read_;
    const std::string name = layer.at("inputs").at(position);
    return within("tensor '" + name + "'", [&] {
      Value value;
      if (entry(name).at("role") == "constant") {
        Tensor tensor = constant(entry(name));
        Shape shape = tensor.shape();
        if (is_depthwise_kernel && shape.size() > 1 && shape[0] == 1) std::swap(shape[0], shape[1]);
        value = graph_.constant(tensor.reshaped(shape));
      } else {
        value = graph_.value(name);
      }
      if (value.dtype() == DType::float32) return value;
      const auto [scale, zero] = scale_and_zero(entry(name));
      return dequantize(value, scale, zero);
    });
  }

  void store(const std::string& name, Value value) {
    if (const Shape declared = wholes(entry(name).at("shape")); value.shape() != declared) {
      reject(fmt::format("gives shape {}, but the table says {}", to_string(value.shape()), to_string(declared)));
    }
    if (type_of_entry(entry(name)) != DType::float32) {
      const auto [scale, zero] = scale_and_zero(entry(name));
      value = quantize(value, scale, zero);
    }
    value.rename(name);
  }

  static PoolOptions pool_options(const json& layer) {
    const std::string rounding = layer.value("rounding", "floor");
    if (rounding != "floor" && rounding != "ceil") reject("rounding must be floor or ceil");
    return {wholes(layer.at("stride")), wholes_or(layer, kPads, {0}), rounding == "ceil"};
  }

  Value convolve(const json& layer, const Value& x, bool is_depthwise) {
    const Value weights = real(layer, 1, is_depthwise);
    const int64_t groups = layer.contains("groups") ? whole(layer["groups"]) : 1;
    return conv(
        x, weights, real(layer, 2),
        {wholes_or(layer, "stride", {1}), wholes_or(layer, kPads, {0}), wholes_or(layer, "dilation", {1}), groups});
  }

  Value compute(const json& layer) {
    const std::string op = layer.at("op");
    const Value x = real(layer, 0);
    if (op == "conv" || op == "depthwise_conv") return convolve(layer, x, op == "depthwise_conv");
    if (op == "fully_connected") {
      const Value weights = real(layer, 1);
      return linear(flatten(x), weights, real(layer, 2));
    }
    if (op == "max_pool") return max_pool(x, wholes(layer.at("kernel")), pool_options(layer));
    if (op == "avg_pool") return average_pool(x, wholes(layer.at("kernel")), pool_options(layer));
    if (op == "relu") return relu(x);
    if (op == "add") return x + real(layer, 1);
    if (op == "transpose") return transpose(x, wholes(layer.at("perm")));
    if (op == "reshape") return reshape(x, wholes(layer.at("shape")));
    if (op == "softmax") return softmax(x * layer.value("beta", 1.0), whole(layer.at("axis")));
    if (op != "concat") throw Error(ErrorCode::unsupported, "there is no operator '" + op + "'");
    std::vector<Value> parts = {x};
    while (parts.size() < layer.at("inputs").size()) parts.push_back(real(layer, parts.size()));
    return concat(parts, whole(layer.at("axis")));
  }

  static constexpr const char* kPads = "pad_top_left_bottom_right";

  const json& table_;
  const std::string weights_path_;  ///< Empty for random weights.
  std::minstd_rand random_;
  Graph graph_;
  size_t inputs_read_ = 0;  ///< Of the current layer.
};

json parse_table(const std::string& path) {
  std::string text;
  for (const std::string& line : read_lines(path)) text += line + '\n';
  return within(path, [&] {
    return json::parse(text, [](int depth, json::parse_event_t /*event*/, json& /*parsed*/) {
      if (depth > limits().nesting) throw Error(ErrorCode::limit_exceeded, "is nested too deeply");
      return true;
    });
  });
}

/// A table may name only files in its own folder.
std::string file_beside(const std::string& path, const std::string& name) {
  namespace fs = std::filesystem;
  const fs::path file = fs::path(path).replace_filename(name);
  std::error_code missing;  // is reported when the file is read
  const bool leads_away = fs::is_symlink(file, missing) &&
                          fs::canonical(file, missing).parent_path() != fs::canonical(path, missing).parent_path();
  if (name.find('/') != std::string::npos || leads_away)
    reject("'" + name + "' is not the name of a file beside the table");
  return file;
}

}  // namespace

TableNetwork read_layer_table(const std::string& path, const LayerTableOptions& options) {
  const json table = parse_table(path);
  return within(path, [&] {
    std::string weights = options.weights;
    if (weights.empty() && !options.random_weights) weights = file_beside(path, table.at("weights_file"));
    return TableNetwork{TableBuilder(table, weights).build(),
                        table.contains("input_file") ? file_beside(path, table["input_file"]) : "", weights};
  });
}

}  // namespace examples
