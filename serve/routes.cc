#include "routes.h"

#include <fmt/format.h>

#include <charconv>

#include "parse.h"
#include "protocol.h"

namespace ingot::serve {
namespace {

using cli::Json;

HttpResponse json_response(const Json& json) { return {200, cli::json_text(json)}; }

HttpResponse response_for(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    static const std::map<ErrorCode, int> statuses = {{ErrorCode::invalid_argument, 400},
                                                      {ErrorCode::invalid_model, 400},
                                                      {ErrorCode::unsupported, 415},
                                                      {ErrorCode::limit_exceeded, 413},
                                                      {ErrorCode::out_of_memory, 503}};
    return error_response(statuses.contains(error.code()) ? statuses.at(error.code()) : 500, error.what());
  } catch (const std::bad_alloc&) {
    return error_response(503, "out of host memory");
  } catch (const std::exception& error) {
    return error_response(500, error.what());
  }
}

std::string percent_decoded(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = text[i];
    if (byte == '%' && i + 2 < text.size() &&
        std::from_chars(&text[i + 1], &text[i + 1] + 2, byte, 16).ptr == &text[i + 1] + 2)
      i += 2;
    plain += static_cast<char>(byte);
  }
  return plain;
}

std::vector<Port> served_outputs(const Version& version) {
  std::vector<Port> ports;
  for (const std::string& name : version.results.output_names())
    ports.push_back(*std::ranges::find(version.engine.outputs(), name, &Port::name));
  return ports;
}

Json metadata_json(const ServedModel& model) {
  const auto listed = [](const std::vector<Port>& ports) {
    Json list = Json::array();
    for (const Port& port : ports)
      list.push_back({{"name", port.name}, {"datatype", datatype_name(port.dtype)}, {"shape", port.shape}});
    return list;
  };
  const auto version = model.version();
  return {{"name", model.name()},
          {"versions", Json::array({"1"})},
          {"platform", "ingot"},
          {"inputs", listed(version->engine.inputs())},
          {"outputs", listed(served_outputs(*version))}};
}

/// With a `max_batch_size`, Triton leaves the batch's axis out of `dims`.
Json config_json(const ServedModel& model) {
  const auto version = model.version();
  const auto listed = [&](const std::vector<Port>& ports) {
    Json list = Json::array();
    for (const Port& port : ports) {
      list.push_back({{"name", port.name},
                      {"data_type", fmt::format("TYPE_{}", datatype_name(port.dtype))},
                      {"dims", Shape(port.shape.begin() + (version->has_free_batch ? 1 : 0), port.shape.end())}});
    }
    return list;
  };
  Json config = {{"name", model.name()},
                 {"platform", "ingot"},
                 {"backend", "ingot"},
                 {"max_batch_size", version->has_free_batch ? version->batching.most_rows() : 0},
                 {"input", listed(version->engine.inputs())},
                 {"output", listed(served_outputs(*version))},
                 {"parameters", Json::object()}};
  Metadata own = version->engine.metadata();
  std::erase_if(own, [](const auto& entry) { return entry.first.starts_with("ingot."); });
  if (!own.empty()) config["parameters"]["metadata"]["string_value"] = cli::json_text(own);
  return config;
}

HttpResponse infer_response(const std::string& model, const InferRequest& request, const TensorMap& outputs) {
  Json json = {{"model_name", model}, {"model_version", "1"}, {"outputs", Json::array()}};
  if (request.id) json["id"] = *request.id;
  for (const auto& [name, as_binary] : request.outputs) {
    const Tensor& tensor = outputs.at(name);
    Json& entry = json["outputs"].emplace_back(
        Json{{"name", name}, {"datatype", datatype_name(tensor.dtype())}, {"shape", tensor.shape()}});
    as_binary ? entry["parameters"]["binary_data_size"] = tensor.bytes()
              : entry["data"] = cli::tensor_json(tensor, false);
  }
  HttpResponse response = json_response(json);
  if (std::ranges::none_of(request.outputs, &InferRequest::Output::as_binary)) return response;
  response.content_type = "application/octet-stream";
  response.headers = {{"Inference-Header-Content-Length", std::to_string(response.body.size())}};
  for (const auto& [name, as_binary] : request.outputs) {
    if (as_binary) response.body.append(static_cast<const char*>(outputs.at(name).data()), outputs.at(name).bytes());
  }
  return response;
}

/// `present` turns the outputs into the response, on a thread of the server's so that the executor can go on.
void run_then(ServedModel& model, std::shared_ptr<Version> version, TensorMap inputs, const Respond& respond,
              const std::function<HttpResponse(const TensorMap&)>& present) {
  const auto answer = [respond, present](const TensorMap& outputs, const std::exception_ptr& failure) {
    respond([present, outputs, failure] {
      try {
        return failure ? response_for(failure) : present(outputs);
      } catch (const std::exception&) {
        return response_for(std::current_exception());
      }
    });
  };
  if (!model.submit({std::move(version), std::move(inputs), answer}))
    respond([] { return error_response(503, "too many requests are waiting"); });
}

/// A model with a fixed batch takes fewer rows too, where it can be filled up.
std::vector<Port> lenient_inputs(const Version& version) {
  std::vector<Port> ports = version.engine.inputs();
  for (Port& port : ports) {
    if (!port.shape.empty() && port.shape[0] > 1) port.shape[0] = kFree;
  }
  return ports;
}

void infer(ServedModel& model, const HttpRequest& http, const Respond& respond) {
  const auto version = model.version();
  InferRequest request =
      parse_infer_request(http.body, http.json_bytes, lenient_inputs(*version), version->results.output_names());
  TensorMap inputs = std::exchange(request.inputs, {});
  run_then(model, version, std::move(inputs), respond,
           [&model, request](const TensorMap& outputs) { return infer_response(model.name(), request, outputs); });
}

/// It goes by the body, because clients such as curl send a content type that means nothing.
void predict(ServedModel& model, const HttpRequest& http, const Respond& respond) {
  const auto version = model.version();
  const std::vector<Port>& ports = version->engine.inputs();
  const size_t start = http.body.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  cli::Feed feed;
  if (start != std::string::npos && (http.body[start] == '{' || http.body[start] == '[')) {
    feed.inputs = parse_nested_inputs(http.body, lenient_inputs(*version));
  } else {
    if (ports.size() != 1)
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("a picture can feed only a model with one input, and this has {}", ports.size()));
    feed = cli::picture_feed("the picture", decode_picture(std::as_bytes(std::span(http.body))), ports[0],
                             version->pictures);
  }
  run_then(model, version, feed.inputs, respond, [version, originals = feed.originals](const TensorMap& outputs) {
    return json_response(version->results.describe({.originals = originals}, outputs));
  });
}

}  // namespace

Routes::Route Routes::route_for(std::string_view path) const {
  if (path == "/health" || path == "/v2/health/live" || path == "/v2/health/ready") return {Action::health};
  if (path == "/v2" || path == "/v2/") return {Action::server};
  if (path == "/metrics") return {Action::metrics};
  if (path == "/v2/models/stats") return {Action::statistics};
  if (path == "/predict") return {Action::predict, &models_.front()};
  const auto take = [&](std::string_view start) {
    return path.starts_with(start) && (path.remove_prefix(start.size()), true);
  };
  const auto take_part = [&] {
    const std::string_view part = path.substr(0, path.find('/'));
    path.remove_prefix(part.size());
    return percent_decoded(part);
  };
  if (!take("/v2/models/")) return {};
  const auto model = std::ranges::find(models_, take_part(), &ServedModel::name);
  if (model == models_.end() || (take("/versions/") && take_part() != "1")) return {Action::no_model};
  static const std::map<std::string_view, Action> actions = {
      {"", Action::metadata},         {"/ready", Action::health}, {"/config", Action::config},
      {"/stats", Action::statistics}, {"/infer", Action::infer},  {"/predict", Action::predict}};
  return actions.contains(path) ? Route{actions.at(path), &*model} : Route();
}

/// Its time does not depend on where a guess goes wrong.
bool Routes::is_authorized(std::string_view header) const {
  constexpr std::string_view kScheme = "bearer ";
  if (header.size() != kScheme.size() + token_.size() || cli::lower_case(header.substr(0, kScheme.size())) != kScheme)
    return false;
  int difference = 0;
  for (size_t i = 0; i < token_.size(); ++i) difference |= header[kScheme.size() + i] ^ token_[i];
  return difference == 0;
}

std::optional<HttpResponse> Routes::screen(const HttpRequest& request) {
  const auto with_header = [](HttpResponse response, const char* name, const char* value) {
    response.headers = {{name, value}};
    return response;
  };
  const Route route = route_for(request.path);
  const bool is_open = route.action == Action::health && !route.model;
  if (!token_.empty() && !is_open && !is_authorized(request.authorization))
    return with_header(error_response(401, "this route needs the bearer token"), "WWW-Authenticate", "Bearer");
  if (route.action == Action::none)
    return error_response(404, "the routes are /health, /predict, /metrics, and those of KServe under /v2");
  if (route.action == Action::no_model) return error_response(404, "there is no such model or version");
  const char* method = route.action == Action::infer || route.action == Action::predict ? "POST" : "GET";
  if ((request.method == "HEAD" ? "GET" : request.method) != method)
    return with_header(error_response(405, fmt::format("this route takes {}", method)), "Allow", method);
  if (!request.content_encoding.empty() && request.content_encoding != "identity")
    return error_response(415, "a compressed body is not supported");
  return std::nullopt;
}

HttpResponse Routes::describe(const Route& route) const {
  if (route.action == Action::health) return json_response({{"status", "ok"}});
  if (route.action == Action::server)
    return json_response({{"name", "ingot"},
                          {"version", version()},
                          {"extensions", Json::array({"binary_tensor_data", "model_configuration", "statistics"})}});
  if (route.action == Action::metadata) return json_response(metadata_json(*route.model));
  if (route.action == Action::config) return json_response(config_json(*route.model));
  if (route.action == Action::statistics) {
    Json list = Json::array();
    for (const ServedModel& model : models_) {
      if (!route.model || route.model == &model) list.push_back(model.statistics.as_json(model.name()));
    }
    return json_response({{"model_stats", list}});
  }
  std::map<std::string, std::string> families;
  for (const ServedModel& model : models_) model.statistics.add_metrics(model.name(), model.queued(), families);
  HttpResponse response{.content_type = "text/plain; version=0.0.4"};
  for (const auto& [family, samples] : families) response.body += fmt::format("# TYPE {}\n{}", family, samples);
  return response;
}

void Routes::handle(const HttpRequest& request, const Respond& respond) {
  const Route route = route_for(request.path);
  if (route.action != Action::infer && route.action != Action::predict)
    return respond([this, route] { return describe(route); });
  try {
    (route.action == Action::infer ? infer : predict)(*route.model, request, respond);
  } catch (const std::exception&) {
    route.model->statistics.count_request(Statistics::failure);
    respond([failure = std::current_exception()] { return response_for(failure); });
  }
}

}  // namespace ingot::serve
