// rlxc's C API, with ownership and exceptions. It needs C++17; rlxc.h says what each call does.

#pragma once

#include <rlxc/rlxc.h>

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace rlxc {
inline namespace v1 {

using Options = std::vector<std::string>;

struct Error : std::runtime_error {
  explicit Error(rlxc_status status) : std::runtime_error(rlxc_last_error()), status(status) {}
  rlxc_status status;
};

namespace detail {

inline void check(rlxc_status status) {
  if (status != RLXC_OK) throw Error(status);
}

template <class T, class Create, class... Arguments>
std::shared_ptr<T> make(Create create, void (*release)(T*), Arguments... arguments) {
  T* handle = nullptr;
  check(create(arguments..., &handle));
  return {handle, release};
}

template <class Item, class T>
std::vector<Item> list(const Item* (*get)(const T*, size_t*), const T* handle) {
  size_t count = 0;
  const Item* first = get(handle, &count);
  return {first, first + count};
}

// The result of a call that says how much room it needs, trying `guess` first.
template <class Items, class Call, class... Arguments>
Items sized(size_t guess, Call call, Arguments... arguments) {
  Items items(guess, 0);
  for (size_t capacity = 0; capacity < items.size(); items.resize(guess)) {
    capacity = items.size();
    check(call(arguments..., items.data(), capacity, &guess));
  }
  return items;
}

inline std::vector<const char*> terminated(const Options& options) {
  std::vector<const char*> words(options.size() + 1);
  for (size_t i = 0; i < options.size(); ++i) words[i] = options[i].c_str();
  return words;
}

}  // namespace detail

class Model {
 public:
  static Model load(const std::string& package, const Options& options = {}) {
    return Model(detail::make(rlxc_model_load, rlxc_model_free, package.c_str(), detail::terminated(options).data()));
  }
  static Model compile(const std::string& model, const Options& options = {}) {
    return Model(detail::make(rlxc_model_compile, rlxc_model_free, model.c_str(), detail::terminated(options).data()));
  }

  std::string target() const { return rlxc_model_target(get()); }
  std::string warnings() const { return rlxc_model_warnings(get()); }
  std::vector<rlxc_port> inputs() const { return detail::list(rlxc_model_inputs, get()); }
  std::vector<rlxc_port> optional_inputs() const { return detail::list(rlxc_model_optional_inputs, get()); }
  std::vector<rlxc_port> outputs() const { return detail::list(rlxc_model_outputs, get()); }
  std::vector<int64_t> tokenize(std::string_view text, bool special = true) const {
    return detail::sized<std::vector<int64_t>>(text.size() / 2 + 8, rlxc_model_tokenize, get(), text.data(),
                                               text.size(), special);
  }
  std::string detokenize(const std::vector<int64_t>& tokens, bool special = false) const {
    return detail::sized<std::string>(8 * tokens.size() + 8, rlxc_model_detokenize, get(), tokens.data(), tokens.size(),
                                      special);
  }
  const rlxc_model* get() const { return handle_.get(); }

 private:
  explicit Model(std::shared_ptr<rlxc_model> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<rlxc_model> handle_;
};

class Buffer {
 public:
  Buffer(const Model& model, size_t size)
      : handle_(detail::make(rlxc_buffer_create, rlxc_buffer_free, model.get(), size)) {}
  Buffer(const Model& model, uint64_t address, size_t size)
      : handle_(detail::make(rlxc_buffer_wrap, rlxc_buffer_free, model.get(), address, size)) {}

  void write(const void* data, size_t size) const { detail::check(rlxc_buffer_write(get(), data, size)); }
  void read(void* data, size_t size) const { detail::check(rlxc_buffer_read(get(), data, size)); }
  rlxc_buffer* get() const { return handle_.get(); }

 private:
  std::shared_ptr<rlxc_buffer> handle_;
};

class Context {
 public:
  explicit Context(const Model& model)
      : handle_(detail::make(rlxc_context_create, rlxc_context_free, model.get())),
        output_count_(model.outputs().size()) {}

  // The first outputs go to `buffers`, where those are not null.
  std::vector<rlxc_tensor> run(const std::vector<rlxc_tensor>& inputs, const std::vector<rlxc_buffer*>& buffers = {}) {
    std::vector<rlxc_tensor> outputs = outputs_in(buffers);
    detail::check(rlxc_context_run(handle_.get(), inputs.data(), inputs.size(), outputs.data(), outputs.size()));
    return outputs;
  }
  std::vector<rlxc_tensor> enqueue(const std::vector<rlxc_tensor>& inputs, const std::vector<rlxc_buffer*>& buffers,
                                   void* stream) {
    std::vector<rlxc_tensor> outputs = outputs_in(buffers);
    detail::check(
        rlxc_context_enqueue(handle_.get(), inputs.data(), inputs.size(), outputs.data(), outputs.size(), stream));
    return outputs;
  }
  void wait() { detail::check(rlxc_context_wait(handle_.get())); }

 private:
  std::vector<rlxc_tensor> outputs_in(const std::vector<rlxc_buffer*>& buffers) const {
    std::vector<rlxc_tensor> outputs(output_count_);
    for (size_t i = 0; i < buffers.size(); ++i) outputs.at(i).buffer = buffers[i];
    return outputs;
  }

  std::shared_ptr<rlxc_context> handle_;
  size_t output_count_;
};

class Generator {
 public:
  Generator(const Model& model, std::string_view text, const Options& options = {})
      : handle_(detail::make(rlxc_generator_from_text, rlxc_generator_free, model.get(), text.data(), text.size(),
                             detail::terminated(options).data())) {}
  Generator(const Model& model, const std::vector<int64_t>& tokens, const Options& options = {})
      : handle_(detail::make(rlxc_generator_from_tokens, rlxc_generator_free, model.get(), tokens.data(), tokens.size(),
                             detail::terminated(options).data())) {}

  std::optional<rlxc_step> next() {
    rlxc_step step{};
    detail::check(rlxc_generator_next(handle_.get(), &step));
    return step.token < 0 ? std::nullopt : std::optional(step);
  }

 private:
  std::shared_ptr<rlxc_generator> handle_;
};

class Package {
 public:
  explicit Package(const std::string& path)
      : handle_(detail::make(rlxc_package_open, rlxc_package_free, path.c_str())) {}

  std::vector<rlxc_entry> entries() const {
    return detail::list<rlxc_entry, rlxc_package>(rlxc_package_entries, handle_.get());
  }
  std::string_view read(size_t entry) const {
    const void* data = nullptr;
    size_t size = 0;
    detail::check(rlxc_package_read(handle_.get(), entry, &data, &size));
    return {static_cast<const char*>(data), size};
  }

 private:
  std::shared_ptr<rlxc_package> handle_;
};

inline void compile_package(const std::string& model, const std::string& package, const Options& options = {}) {
  detail::check(rlxc_compile_package(model.c_str(), detail::terminated(options).data(), package.c_str()));
}

}  // namespace v1
}  // namespace rlxc
