// What each route answers.
#pragma once

#include <list>

#include "http.h"
#include "served_model.h"

namespace ingot::serve {

class Routes final : public HttpHandler {
 public:
  /// With an empty `token`, none is asked for.
  Routes(std::list<ServedModel>& models, std::string token) : models_(models), token_(std::move(token)) {}

  std::optional<HttpResponse> screen(const HttpRequest& request) override;
  void handle(const HttpRequest& request, const Respond& respond) override;

 private:
  enum class Action : uint8_t { none, no_model, health, server, metrics, metadata, config, statistics, infer, predict };
  struct Route {
    Action action = Action::none;
    ServedModel* model = nullptr;
  };

  Route route_for(std::string_view path) const;
  bool is_authorized(std::string_view header) const;
  HttpResponse describe(const Route& route) const;

  std::list<ServedModel>& models_;
  std::string token_;
};

}  // namespace ingot::serve
