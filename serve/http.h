// HTTP/1.1 over TCP, through Boost.Beast, with a bound on all that a client can take.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace ingot::serve {

struct HttpRequest {
  std::string method;
  std::string path;  ///< Without its query, and still percent-encoded.
  std::string authorization, content_encoding, json_bytes;
  std::string body;
};

struct HttpResponse {
  int status = 200;
  std::string body = {};
  std::string content_type = "application/json";
  std::vector<std::pair<std::string, std::string>> headers = {};
};

/// {"error": `message`}.
HttpResponse error_response(int status, const std::string& message);

/// Call it once, from any thread. Its argument then runs on one of the server's.
using Respond = std::function<void(std::function<HttpResponse()>)>;

class HttpHandler {
 public:
  virtual ~HttpHandler() = default;
  /// A refusal that needs no body, so that none is read.
  virtual std::optional<HttpResponse> screen(const HttpRequest& request) = 0;
  virtual void handle(const HttpRequest& request, const Respond& respond) = 0;
};

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8000;
  int64_t max_request_bytes = 16 << 20;
  int64_t max_buffered_bytes = 1 << 30;  ///< Of all the bodies that are not yet answered.
  int64_t max_connections = 4096;
  double timeout_seconds = 30;  ///< For a header, for a body, and for taking a response.
};

class HttpServer {
 public:
  /// Listens, but takes no connection before `start`.
  explicit HttpServer(const HttpOptions& options);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  std::string url() const;
  void start(HttpHandler& handler, int threads);
  /// Takes no more requests, and returns once those that were read whole are answered.
  void stop();

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace ingot::serve
