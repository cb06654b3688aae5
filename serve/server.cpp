#include "serve/server.h"

#include <csignal>
#include <ctime>
#include <thread>

#include "runtime/base/text.h"
#include "runtime/executable/encoder_interface.h"
#include "runtime/session/world.h"
#include "serve/access.h"
#include "serve/completion_service.h"
#include "serve/encoder_service.h"

namespace rlxc::serve {
namespace {

std::atomic<bool> is_draining = false;

// A second signal of the same kind ends the process.
void drain_on_signals() {
  is_draining = false;
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { is_draining = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGTERM, SIGINT}) sigaction(signal, &action, nullptr);
}

std::string metric(std::string_view name, std::string_view help, std::optional<int64_t> value = {}) {
  const std::string head = fmt::format("# HELP rlxc_{0} {1}\n# TYPE rlxc_{0} {2}\n", name, help,
                                       name.ends_with("_total") ? "counter" : "gauge");
  return value ? fmt::format("{}rlxc_{} {}\n", head, name, *value) : head;
}

class Server {
 public:
  Server(const Model& model, const ServeOptions& options, const ServerHooks& hooks) : options_(options), hooks_(hooks) {
    routes_["/health"] = {"GET", [](const HttpRequest&) { return HttpResponse{R"({"status":"ok"})"}; }};
    routes_["/metrics"] = {"GET", [this](const HttpRequest&) { return metrics(); }};
    routes_["/v1/models"] = {
        "GET", [this](const HttpRequest&) {
          return HttpResponse{to_text({{"object", "list"}, {"data", OrderedJson::array({card_})}})};
        }};
    routes_["/v1/models/NAME"] = {"GET", [this](const HttpRequest&) { return HttpResponse{to_text(card_)}; }};
    card_ = {{"id", options.model_name}, {"object", "model"}, {"created", std::time(nullptr)}, {"owned_by", "rlxc"}};
    if (model.sidecars.contains(kEncoderSidecar)) {
      if (World::current().size > 1) throw Error("an encoder cannot be split").fix("start the server without mpirun");
      encoder_.emplace(model, options);
      routes_["/v1/embeddings"] = {"POST", [this](const HttpRequest& each) { return encoder_->embed(each); }};
      routes_["/v1/rerank"] = {"POST", [this](const HttpRequest& each) { return encoder_->rerank(each); }};
      return;
    }
    const ChatModel& chat = completions_.emplace(model, options).model();
    card_["max_model_len"] = chat.language.context;
    if (chat.no_template) hooks.warn("chats will be refused: " + chat.no_template->cause());
    for (const bool is_chat : {true, false}) {
      routes_[is_chat ? "/v1/chat/completions" : "/v1/completions"] = {
          "POST", [this, is_chat](const HttpRequest& each) { return completions_->complete(each, is_chat); }};
    }
  }

  void run() {
    drain_on_signals();
    if (World::current().rank != 0) return completions_->follow();
    {
      const std::lock_guard lock(mutex_);
      http_.emplace(options_, HttpService{[this](const HttpRequest& each) { screen(each); },
                                          [this](const HttpRequest& each) { return answer(each); }});
    }
    bool is_announced = false;
    const auto should_end = [&] {
      if (!std::exchange(is_announced, true)) hooks_.on_ready(url());  // Here, a failure ends the requests too.
      return has_drained();
    };
    if (completions_) return completions_->scheduler().lead(should_end);
    while (!should_end()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    encoder_->close();
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Route {
    std::string_view method;
    std::function<HttpResponse(const HttpRequest&)> answer;
  };

  std::string url() const {
    const bool is_v6 = options_.host.find(':') != std::string::npos;
    return fmt::format("http://{}:{}", is_v6 ? "[" + options_.host + "]" : options_.host, http_->port());
  }

  bool has_drained() {
    if (const std::lock_guard lock(mutex_); lost_device_) throw DeviceError(*lost_device_);
    if (!is_draining) return false;
    if (!drain_start_) drain_start_ = Clock::now();
    return !http_->is_busy() || Clock::now() - *drain_start_ > std::chrono::duration<double>(options_.drain_seconds);
  }

  const Route& route_of(const HttpRequest& request) const {
    const auto found = routes_.find(request.path.starts_with("/v1/models/") ? "/v1/models/NAME" : request.path);
    if (found == routes_.end()) {
      const std::string paths = join(routes_, ", ", [](const auto& route) { return route.first; });
      throw HttpError(404, Error("the model is not served at this path").fix("use one of {}", paths));
    }
    const Route& route = found->second;
    if (route.method == (request.method == "HEAD" ? "GET" : request.method)) return route;
    throw HttpError(405, Error("this path takes another method").fix("use {}", route.method));
  }

  void screen(const HttpRequest& request) const {
    check_access(request, options_, request.path != "/health");
    route_of(request);
    if (is_draining && request.path != "/metrics") throw shutting_down();
  }

  HttpResponse answer(const HttpRequest& request) try {
    return route_of(request).answer(request);
  } catch (const DeviceError& error) {
    const std::lock_guard lock(mutex_);
    lost_device_ = error;
    throw;
  }

  HttpResponse metrics() {
    Scheduler::Counts counts;
    if (completions_) {
      counts = completions_->scheduler().counts();
    } else {
      const int64_t requests = encoder_->requests();
      counts.running = requests > 0;
      counts.waiting = requests - counts.running;
      counts.prefilled_tokens = encoder_->tokens();
    }
    std::string text = metric("requests_running", "Sequences that are being computed.", counts.running);
    text += metric("requests_waiting", "Sequences that wait to start.", counts.waiting);
    text += metric("requests_cancelled_total", "Sequences that were dropped unfinished.", counts.cancelled);
    text += metric("preemptions_total", "Times that a sequence gave up its cache to others.", counts.preemptions);
    text += metric("prompt_tokens_total", "Tokens of prompts that were computed.", counts.prefilled_tokens);
    text += metric("generated_tokens_total", "Tokens that were generated.", counts.made_tokens);
    text += metric("cache_bytes", "Memory in the caches of running sequences.", counts.cache_bytes);
    text += metric("http_responses_total", "Responses, by status.");
    const std::lock_guard lock(mutex_);
    for (const auto& [status, count] : http_->responses_by_status())
      text += fmt::format("rlxc_http_responses_total{{status=\"{}\"}} {}\n", status, count);
    return {text, "text/plain; version=0.0.4"};
  }

  const ServeOptions& options_;
  const ServerHooks& hooks_;
  OrderedJson card_;
  std::map<std::string, Route> routes_;
  std::optional<CompletionService> completions_;
  std::optional<EncoderService> encoder_;
  std::optional<Clock::time_point> drain_start_;
  std::mutex mutex_;  // For `lost_device_`, and while `http_` is made.
  std::optional<Error> lost_device_;
  std::optional<HttpServer> http_;  // It goes first, since its threads use the rest.
};

}  // namespace

void run_server(const Model& model, const ServeOptions& options, const ServerHooks& hooks) {
  check_exposure(options);
  Server(model, options, hooks).run();
}

}  // namespace rlxc::serve
