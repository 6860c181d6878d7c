#include "http.h"

#include <fmt/format.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <list>
#include <set>
#include <thread>

#include "ingot/error.h"
#include "report.h"

namespace ingot::serve {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;
using Code = boost::system::error_code;

class Connection;

/// One thread, and the connections that it alone touches.
struct Lane {
  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> busy{context.get_executor()};
  std::set<Connection*> connections;
  std::thread thread;
};

struct HttpServer::State {
  void accept();

  HttpOptions options;
  HttpHandler* handler = nullptr;
  std::atomic<int64_t> connections = 0, buffered_bytes = 0;
  std::atomic<bool> is_stopping = false;
  Lane listening;
  Tcp::acceptor acceptor{listening.context};
  asio::steady_timer pause{listening.context};
  std::list<Lane> lanes;
};

/// It lives for as long as an operation or a `Respond` of its own does.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(HttpServer::State& server, Lane& lane, Tcp::socket socket)
      : server_(server), lane_(lane), socket_(std::move(socket)), timer_(lane.context) {
    lane_.connections.insert(this);
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    lane_.connections.erase(this);
    server_.buffered_bytes -= charged_;
    --server_.connections;
  }

  void start() {
    Code ignored;
    socket_.set_option(Tcp::no_delay(true), ignored);
    if (++server_.connections <= server_.options.max_connections) return read_header();
    refuse(error_response(
        503, fmt::format("the server is at its limit of {} connections", server_.options.max_connections)));
  }

  void close_unless_answering() {
    if (!is_answering_) close();
  }

 private:
  static constexpr size_t kMostHeaderBytes = 16 << 10;
  static constexpr size_t kReadBytes = 64 << 10;

  template <class Method>
  auto then(Method method) {
    return [self = shared_from_this(), method](Code code, size_t /*bytes*/) {
      try {
        ((*self).*method)(code);
      } catch (const std::bad_alloc&) {
        self->close();
      }
    };
  }

  void close() {
    Code ignored;
    socket_.close(ignored);
  }

  void allow_seconds(double seconds) {
    timer_.expires_after(std::chrono::duration_cast<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds)));
    timer_.async_wait([weak = weak_from_this()](Code code) {
      const auto self = weak.lock();
      if (!code && self && self->timer_.expiry() <= std::chrono::steady_clock::now()) self->close();
    });
  }

  void read_header() {
    is_answering_ = false;
    if (server_.is_stopping) return;
    parser_.emplace();
    parser_->header_limit(kMostHeaderBytes);
    parser_->body_limit(static_cast<uint64_t>(server_.options.max_request_bytes));
    allow_seconds(server_.options.timeout_seconds);
    http::async_read_header(socket_, buffer_, *parser_, then(&Connection::on_header));
  }

  void refuse_for(Code code) {
    if (code == http::error::body_limit)
      return refuse(error_response(
          413, fmt::format("the request is past the limit of {} bytes", server_.options.max_request_bytes)));
    if (code == http::error::header_limit || code == http::error::buffer_overflow)
      return refuse(error_response(431, fmt::format("the header is past the limit of {} bytes", kMostHeaderBytes)));
    const bool is_malformed =
        code.category() == make_error_code(http::error::bad_method).category() && code != http::error::end_of_stream;
    if (is_malformed) refuse(error_response(400, "the request is not valid HTTP: " + code.message()));
  }

  void on_header(Code code) {
    if (code) return refuse_for(code);
    const auto& message = parser_->get();
    const auto field = [&](const char* name) { return std::string(message[name]); };
    const std::string target(message.target());
    request_ = {std::string(message.method_string()), target.substr(0, target.find('?')), field("Authorization"),
                field("Content-Encoding"), field("Inference-Header-Content-Length")};
    if (parser_->content_length().value_or(0) > static_cast<uint64_t>(server_.options.max_request_bytes))
      return refuse_for(http::error::body_limit);
    if (std::optional<HttpResponse> refusal = server_.handler->screen(request_)) return refuse(std::move(*refusal));
    if (parser_->is_done()) return on_body({});
    allow_seconds(server_.options.timeout_seconds);
    parser_->eager(true);
    if (parser_->content_length().value_or(kReadBytes) > buffer_.size()) buffer_.reserve(kReadBytes);
    if (!boost::beast::iequals(message[http::field::expect], "100-continue")) return on_body({});
    static constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    asio::async_write(socket_, asio::buffer(kContinue.data(), kContinue.size()), then(&Connection::on_body));
  }

  void on_body(Code code) {
    if (code) return refuse_for(code);
    const int64_t more = std::ssize(parser_->get().body()) - charged_;
    charged_ += more;
    if ((server_.buffered_bytes += more) > server_.options.max_buffered_bytes && more > 0)
      return refuse(error_response(503, "the server holds too many bytes of requests"));
    if (!parser_->is_done()) return http::async_read_some(socket_, buffer_, *parser_, then(&Connection::on_body));

    is_answering_ = true;
    timer_.expires_at(std::chrono::steady_clock::time_point::max());
    request_.body = std::move(parser_->get().body());
    // The connection moves into the lane's queue, so that it ends on the lane's thread.
    const auto held = std::make_shared<std::pair<std::shared_ptr<Connection>, decltype(Lane::busy)>>(
        shared_from_this(), lane_.context.get_executor());
    server_.handler->handle(request_, [held](std::function<HttpResponse()> make) {
      asio::post(held->second.get_executor(), [self = std::move(held->first), make = std::move(make)] {
        self->write(make(), self->parser_->keep_alive());
      });
      held->second.reset();
    });
    std::string().swap(request_.body);
  }

  void refuse(HttpResponse response) {
    const bool keeps_alive = parser_ && parser_->is_done() && parser_->keep_alive();
    parser_.reset();
    write(std::move(response), keeps_alive);
  }

  void write(HttpResponse given, bool keeps_alive) {
    server_.buffered_bytes -= std::exchange(charged_, 0);
    response_ = {static_cast<http::status>(given.status), 11};
    response_.set(http::field::content_type, given.content_type);
    for (const auto& [name, value] : given.headers) response_.set(name, value);
    response_.keep_alive(keeps_alive && !server_.is_stopping);
    response_.content_length(given.body.size());
    if (request_.method != "HEAD") response_.body() = std::move(given.body);
    allow_seconds(server_.options.timeout_seconds);
    http::async_write(socket_, response_, then(&Connection::on_written));
  }

  void on_written(Code code) {
    std::string().swap(response_.body());
    if (code) return;
    if (response_.keep_alive()) return read_header();
    is_answering_ = false;
    if (server_.is_stopping) return;
    // Closing with bytes unread would reset the connection, and the client might never see the response.
    socket_.shutdown(Tcp::socket::shutdown_send, code);
    allow_seconds(1);
    drain({});
  }

  void drain(Code code) {
    buffer_.clear();
    if (!code) socket_.async_read_some(buffer_.prepare(kReadBytes), then(&Connection::drain));
  }

  HttpServer::State& server_;
  Lane& lane_;
  Tcp::socket socket_;
  asio::steady_timer timer_;
  boost::beast::flat_buffer buffer_{2 * kReadBytes};
  std::optional<http::request_parser<http::string_body>> parser_;
  HttpRequest request_;
  http::response<http::string_body> response_;
  int64_t charged_ = 0;
  bool is_answering_ = false;
};

HttpResponse error_response(int status, const std::string& message) {
  return {status, cli::json_text({{"error", message}})};
}

void HttpServer::State::accept() {
  lanes.splice(lanes.end(), lanes, lanes.begin());
  acceptor.async_accept(Tcp::socket::executor_type(lanes.front().context.get_executor()),
                        [this, &lane = lanes.front()](Code code, Tcp::socket socket) {
                          if (!acceptor.is_open()) return;
                          if (!code) {
                            asio::post(lane.context, [this, &lane, socket = std::move(socket)]() mutable {
                              std::make_shared<Connection>(*this, lane, std::move(socket))->start();
                            });
                            return accept();
                          }
                          // The process is out of descriptors, until some connection ends.
                          pause.expires_after(std::chrono::milliseconds(10));
                          pause.async_wait([this](Code /*code*/) { accept(); });
                        });
}

HttpServer::HttpServer(const HttpOptions& options) : state_(std::make_unique<State>()) {
  state_->options = options;
  try {
    const Tcp::endpoint place =
        *Tcp::resolver(state_->listening.context).resolve(options.host, std::to_string(options.port)).begin();
    state_->acceptor = Tcp::acceptor(state_->listening.context, place);
  } catch (const boost::system::system_error& error) {
    throw Error(ErrorCode::io,
                fmt::format("cannot serve on {}:{}: {}", options.host, options.port, error.code().message()));
  }
}

HttpServer::~HttpServer() { stop(); }

std::string HttpServer::url() const {
  const Tcp::endpoint place = state_->acceptor.local_endpoint();
  const std::string host = place.address().to_string();
  return fmt::format("http://{}:{}", place.address().is_v6() ? "[" + host + "]" : host, place.port());
}

void HttpServer::start(HttpHandler& handler, int threads) {
  const auto run = [](Lane& lane) { lane.thread = std::thread([&lane] { lane.context.run(); }); };
  state_->handler = &handler;
  for (int i = 0; i < threads; ++i) run(state_->lanes.emplace_back());
  state_->accept();
  run(state_->listening);
}

void HttpServer::stop() {
  if (state_->is_stopping.exchange(true) || !state_->listening.thread.joinable()) return;
  asio::post(state_->listening.context, [this] { state_->acceptor.close(); });
  state_->listening.busy.reset();
  state_->listening.thread.join();
  for (Lane& lane : state_->lanes) {
    asio::post(lane.context, [&lane] { std::ranges::for_each(lane.connections, &Connection::close_unless_answering); });
    lane.busy.reset();
  }
  for (Lane& lane : state_->lanes) lane.thread.join();
}

}  // namespace ingot::serve
