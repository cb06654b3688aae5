#include "compiler/frontend/ck/weights.h"

#include "compiler/graph/build.h"
#include "runtime/base/thread_pool.h"

namespace rlxc::ck {
namespace {

Array rounded(const Array& array, DType dtype) {
  const Array result = Array::zeros(dtype, array.shape);
  const int64_t rows = array.shape.empty() ? 1 : array.shape[0];
  in_parallel(rows, [&](int64_t row) {
    const int64_t columns = array.size() / rows;
    for (int64_t i = row * columns; i < (row + 1) * columns; ++i) result.set(i, Scalar::of(dtype, array.get(i).real));
  });
  return result;
}

}  // namespace

Weights::Weights(const File& file, decoder::Description& model, decoder::Writer& writer)
    : file_(file), model_(model), writer_(writer) {
  const std::string embedding = model.spec.embedding + ".weight", head = model.spec.head + ".weight";
  const std::optional<size_t> head_buffer = file.find_buffer("lm_head_weight");
  is_tied_ = head_buffer && file.buffers[*head_buffer].alias_of;
  if (!is_tied_ && model.spec.is_tied) model.checkpoint.tensors.emplace(head, model.checkpoint.at(embedding));
  if (is_tied_) try {
      model.checkpoint.tie(embedding, head);
    } catch (const Error& error) {
      throw error.fix("set the alias_of of lm_head_weight to null, or use the weights of a tied model");
    }
}

Parts Weights::load(const Buffer& buffer, int64_t layer) {
  const Config& config = file_.config;
  const decoder::ModelSpec& spec = model_.spec;
  const std::string& name = buffer.name;
  const Element element = buffer.element;
  const int64_t hidden_size = config.hidden_size, kv_size = config.kv_heads * config.head_size();

  if (name == "token_emb") return {matrix(spec.embedding, element, hidden_size, config.vocab_size)};
  if (name == "lm_head_weight") return {matrix(spec.head, element, hidden_size, config.vocab_size)};
  if (name == "pos_emb") return {positions(element)};
  if (name == "final_ln_weight") return {vector(spec.final_norm.name + ".weight", element, hidden_size)};
  if (name == "final_ln_bias") return {vector(spec.final_norm.name + ".bias", element, hidden_size)};

  const decoder::Layer& own = spec.layers.at(layer);
  if (name == "ln1_gamma") return {vector(own.mixer_norm.name + ".weight", element, hidden_size)};
  if (name == "ln2_gamma") return {vector(own.ffn_norm.name + ".weight", element, hidden_size)};

  // The rest are `w` or `b`, and then the product's letter or digit.
  const auto& mixer = std::get<decoder::Attention>(own.mixer);
  const auto& mlp = std::get<decoder::Mlp>(own.ffn);
  const auto part = [&](const decoder::Linear& linear, int64_t in, int64_t out) {
    return name[0] == 'w' ? matrix(linear.name, element, in, out, linear.form)
                          : vector(linear.name + ".bias", element, out, linear.form);
  };
  switch (name.at(1)) {
    case 'q':
      return {part(mixer.qkv.at(0), hidden_size, hidden_size)};
    case 'k':
      return {part(mixer.qkv.at(1), hidden_size, kv_size)};
    case 'v':
      return {part(mixer.qkv.at(2), hidden_size, kv_size)};
    case 'o':
      return {part(mixer.out, hidden_size, hidden_size)};
    case '1':
      return {part(*mlp.gate, hidden_size, config.intermediate_size),
              part(mlp.up, hidden_size, config.intermediate_size)};
    default:
      return {part(mlp.down, config.intermediate_size, hidden_size)};
  }
}

Tensor Weights::matrix(const std::string& stem, Element element, int64_t in, int64_t out, decoder::MatrixForm form) {
  const std::string name = stem + ".weight";
  convert(name, element);
  const bool is_shared = is_tied_ && stem == model_.spec.embedding;
  return is_shared ? writer_.shared_matrix(name, in, out) : writer_.matrix(name, in, out, form);
}

Tensor Weights::vector(const std::string& name, Element element, int64_t size, decoder::MatrixForm form) {
  if (name.ends_with(".bias") && !model_.checkpoint.has(name)) {
    return broadcast(constant(writer_.graph, DType::F32, {}), {size});
  }
  convert(name, element);
  return writer_.vector(name, size, form);
}

Tensor Weights::positions(Element element) {
  const std::string name = model_.spec.positions + ".weight";
  if (!model_.checkpoint.has(name)) {
    throw Error("the weights have no '{}'", name).fix("make rope_theta above 0, or has_pos_emb false");
  }
  convert(name, element);
  return writer_.embed_positions(name, file_.config.hidden_size);
}

// fp32 holds the values of any tensor exactly, so that one stays as narrow as it is stored.
void Weights::convert(const std::string& name, Element element) {
  const decoder::StoredTensor stored = model_.checkpoint.at(name);
  const std::string_view wanted = name_in(kElementNames, element);
  const QuantizedFormat* format = find_quantized_format(wanted);
  const std::optional<DType> dtype = float_type(element);
  if (dtype == DType::F32 || dtype == stored.weight.array.dtype || (format && format == stored.format)) return;

  const bool can_encode =
      format && format->encode && stored.shape.size() == 2 && stored.shape[1] % format->block_elements == 0;
  if (stored.format || (!dtype && !can_encode)) {
    throw Error("it is declared {}, and rlxc cannot make that of '{}', which is {} {}", wanted, name,
                stored.format ? std::string(stored.format->name) : to_string(stored.weight.array.dtype),
                Shape::of(stored.shape))
        .fix("declare it fp32, or give a GGUF file that has it as {}", wanted);
  }
  model_.checkpoint.tensors[name] =
      dtype ? decoder::StoredTensor{stored.shape, nullptr, {rounded(stored.weight.array, *dtype)}}
            : decoder::quantize_matrix(stored.weight.array, false, *format);
}

}  // namespace rlxc::ck
