#include "protocol.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "ingot/error.h"
#include "ingot/library.h"

namespace ingot::serve {
namespace {

using Document = nlohmann::json;

template <class... Arguments>
void demand(bool condition, fmt::format_string<Arguments...> message, Arguments&&... arguments) {
  if (!condition) throw Error(ErrorCode::invalid_argument, fmt::format(message, std::forward<Arguments>(arguments)...));
}

template <class Read>
auto reading_json(std::string_view text, const Read& read) {
  try {
    return read(Document::parse(text));
  } catch (const Document::parse_error& error) {
    throw Error(ErrorCode::invalid_argument, fmt::format("the request is not valid JSON: {:.200}", error.what()));
  } catch (const Document::exception& error) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("the request does not have the form that this route takes: {:.200}", error.what()));
  }
}

void flatten(const Document& data, int64_t depth, std::vector<const Document*>& numbers) {
  demand(depth <= limits().rank, "the data is nested too deeply");
  if (!data.is_array()) return numbers.push_back(&data);
  for (const Document& entry : data) flatten(entry, depth + 1, numbers);
}

/// Each number must be one that the type holds, give or take a float's rounding.
Tensor tensor_from(const Document& data, const Port& port, const Shape& shape) {
  std::vector<const Document*> numbers;
  flatten(data, 0, numbers);
  const bool is_float = port.dtype <= DType::float64;
  const DType wide = is_float ? DType::float64 : port.dtype == DType::uint64 ? DType::uint64 : DType::int64;
  Tensor tensor(wide, {std::ssize(numbers)});
  for (size_t i = 0; i < numbers.size(); ++i) {
    const Document& number = *numbers[i];
    demand(number.is_number() || number.is_boolean(), "input '{}' must hold only numbers", port.name);
    const double real = number.is_boolean() ? number.get<bool>() : number.get<double>();
    if (is_float) {
      tensor.values<double>()[i] = real;
      continue;
    }
    const bool fits = number.is_number_float() ? real == std::trunc(real) && std::abs(real) <= 0x1p53
                                               : wide == DType::uint64 || !number.is_number_unsigned() ||
                                                     number.get<uint64_t>() <= INT64_MAX;
    demand(fits && (wide != DType::uint64 || real >= 0), "input '{}' has a value that {} cannot hold", port.name,
           to_string(port.dtype));
    static_cast<int64_t*>(tensor.data())[i] =
        number.is_number_integer() ? number.get<int64_t>() : static_cast<int64_t>(real);
  }
  Tensor narrow = tensor.cast(port.dtype);
  const Tensor back = narrow.cast(wide);
  const bool is_held =
      is_float ? std::ranges::all_of(back.values<double>(), [](double value) { return std::isfinite(value); })
               : std::memcmp(back.data(), tensor.data(), tensor.bytes()) == 0;
  demand(is_held, "input '{}' has a value that {} cannot hold", port.name, to_string(port.dtype));
  return narrow.reshaped(shape);
}

void check_shape(const Port& port, const Shape& shape) {
  const auto fits = [](int64_t given, int64_t declared) {
    return given >= 0 && (declared == kFree || given == declared);
  };
  demand(std::ssize(shape) <= limits().rank, "input '{}' has too many axes", port.name);
  demand(std::ranges::equal(shape, port.has_shape ? port.shape : Shape(shape.size(), kFree), fits),
         "input '{}' has shape {}, but {} is given", port.name, to_string(port.shape), to_string(shape));
}

const Port& find_port(const std::vector<Port>& ports, const std::string& name) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  demand(found != ports.end(), "there is no input called '{:.100}'", name);
  return *found;
}

void check_all_given(const TensorMap& given, const std::vector<Port>& ports) {
  for (const Port& port : ports) demand(given.contains(port.name), "input '{}' is not given", port.name);
}

/// Null if the entry has no such parameter.
const Document* parameter(const Document& entry, const char* name) {
  const auto all = entry.find("parameters");
  return all != entry.end() && all->contains(name) ? &all->at(name) : nullptr;
}

Shape stated_shape(const Document& sizes) {
  Shape shape;
  demand(sizes.is_array(), "a shape must be a list");
  for (const Document& size : sizes) {
    demand(size.is_number_integer(), "a shape must hold whole numbers");
    shape.push_back(size.get<int64_t>());
  }
  return shape;
}

/// Takes a binary tensor off the front of `binary`.
Tensor read_input(const Document& entry, const Port& port, std::string_view& binary) {
  const auto datatype = entry.at("datatype").get<std::string>();
  demand(datatype == datatype_name(port.dtype), "input '{}' holds {}, but {:.20} is given", port.name,
         datatype_name(port.dtype), datatype);
  demand(!parameter(entry, "shared_memory_region"), "shared memory is not supported");
  const Shape shape = stated_shape(entry.at("shape"));
  check_shape(port, shape);
  const Document* stated = parameter(entry, "binary_data_size");
  if (!stated) return tensor_from(entry.at("data"), port, shape);

  double needed = static_cast<double>(size_of(port.dtype));
  for (const int64_t size : shape) needed *= static_cast<double>(size);
  demand(stated->is_number_unsigned() && stated->get<double>() == needed,
         "input '{}' of shape {} takes {} bytes, which is not its binary_data_size", port.name, to_string(shape),
         needed);
  const auto bytes = stated->get<size_t>();
  demand(bytes <= binary.size(), "the binary data of input '{}' is cut short", port.name);
  // Any byte but 0 is true.
  const Tensor tensor = Tensor::copy_of(port.dtype == DType::boolean ? DType::uint8 : port.dtype, shape,
                                        std::as_bytes(std::span(binary.substr(0, bytes))));
  binary.remove_prefix(bytes);
  return tensor.cast(port.dtype);
}

std::vector<InferRequest::Output> read_outputs(const Document& request, const std::vector<std::string>& names) {
  const auto flag = [](const Document* given, bool fallback) { return given ? given->get<bool>() : fallback; };
  const bool all_binary = flag(parameter(request, "binary_data_output"), false);
  std::vector<InferRequest::Output> outputs;
  if (!request.contains("outputs") || request["outputs"].empty()) {
    for (const std::string& name : names) outputs.push_back({name, all_binary});
    return outputs;
  }
  for (const Document& entry : request["outputs"]) {
    const auto name = entry.at("name").get<std::string>();
    demand(std::ranges::count(names, name) > 0, "there is no output called '{:.100}'", name);
    demand(std::ranges::count(outputs, name, &InferRequest::Output::name) == 0, "output '{}' is asked for twice", name);
    demand(!parameter(entry, "classification") && !parameter(entry, "shared_memory_region"),
           "classification and shared memory are not supported");
    outputs.push_back({name, flag(parameter(entry, "binary_data"), all_binary)});
  }
  return outputs;
}

bool has_shape(const Document& data, std::span<const int64_t> shape) {
  if (shape.empty() || !data.is_array()) return shape.empty() && !data.is_array();
  return std::ssize(data) == shape[0] && std::all_of(data.begin(), data.end(), [&](const Document& entry) {
           return has_shape(entry, shape.subspan(1));
         });
}

}  // namespace

std::string_view datatype_name(DType dtype) {
  constexpr std::array<std::string_view, 13> kNames = {"FP32",   "FP16",  "BF16",   "FP64",  "INT8",   "UINT8", "INT16",
                                                       "UINT16", "INT32", "UINT32", "INT64", "UINT64", "BOOL"};
  return kNames.at(static_cast<size_t>(dtype));
}

InferRequest parse_infer_request(std::string_view body, std::string_view json_bytes, const std::vector<Port>& inputs,
                                 const std::vector<std::string>& outputs) {
  size_t length = body.size();
  if (!json_bytes.empty()) {
    const auto [end, error] = std::from_chars(json_bytes.begin(), json_bytes.end(), length);
    demand(error == std::errc() && end == json_bytes.end() && length <= body.size(),
           "Inference-Header-Content-Length is not a length within the body");
  }
  return reading_json(body.substr(0, length), [&](const Document& json) {
    InferRequest request{.outputs = read_outputs(json, outputs)};
    if (json.contains("id")) request.id = json["id"].get<std::string>();
    std::string_view binary = body.substr(length);
    for (const Document& entry : json.at("inputs")) {
      const Port& port = find_port(inputs, entry.at("name").get<std::string>());
      demand(request.inputs.emplace(port.name, read_input(entry, port, binary)).second, "input '{}' is given twice",
             port.name);
    }
    demand(binary.empty(), "{} bytes of binary data belong to no input", binary.size());
    check_all_given(request.inputs, inputs);
    return request;
  });
}

TensorMap parse_nested_inputs(std::string_view body, const std::vector<Port>& inputs) {
  return reading_json(body, [&](const Document& json) {
    demand(json.contains("inputs") && json["inputs"].is_object(),
           "the request must be an object whose 'inputs' holds each input by name");
    TensorMap tensors;
    for (const auto& entry : json["inputs"].items()) {
      const Port& port = find_port(inputs, entry.key());
      Shape shape;
      for (const Document* level = &entry.value(); level && level->is_array();
           level = level->empty() ? nullptr : &level->front())
        shape.push_back(std::ssize(*level));
      check_shape(port, shape);
      demand(has_shape(entry.value(), shape), "input '{}' is not a rectangular array", port.name);
      tensors[port.name] = tensor_from(entry.value(), port, shape);
    }
    check_all_given(tensors, inputs);
    return tensors;
  });
}

}  // namespace ingot::serve
