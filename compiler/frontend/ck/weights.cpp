#include "compiler/frontend/ck/weights.h"

#include "compiler/graph/build.h"
#include "runtime/base/thread_pool.h"

namespace rlxc::ck {
namespace {

Array rounded(const Array& array, DType dtype) {
  const Array result = Array::zeros(dtype, array.shape);
  const int64_t rows = array.shape.empty() ? 1 : array.shape[0];
  in_parallel(rows, [&](int64_t row) {
    const int64_t width = array.size() / rows;
    for (int64_t i = row * width; i < (row + 1) * width; ++i) result.set(i, Scalar::of(dtype, array.get(i).real));
  });
  return result;
}

}  // namespace

Weights::Weights(const File& file, decoder::Description& model, decoder::Writer& writer)
    : file_(file), model_(model), writer_(writer) {
  const std::string embedding = model.names.embedding + ".weight", head = model.names.head + ".weight";
  const std::optional<size_t> head_buffer = file.find_buffer("lm_head_weight");
  is_tied_ = head_buffer && file.buffers[*head_buffer].alias_of;
  if (!is_tied_ && model.is_tied) model.checkpoint.tensors.emplace(head, model.checkpoint.at(embedding));
  if (is_tied_) try {
      model.checkpoint.tie(embedding, head);
    } catch (const Error& error) {
      throw error.fix("set the alias_of of lm_head_weight to null, or use the weights of a tied model");
    }
}

Parts Weights::load(const Buffer& buffer, int64_t layer) {
  const Config& config = file_.config;
  const decoder::Names& names = model_.names;
  const std::string& name = buffer.name;
  const Element element = buffer.element;
  const int64_t width = config.width, shared = config.kv_heads * config.head_size();

  if (name == "token_emb") return {matrix(names.embedding, element, width, config.vocabulary)};
  if (name == "lm_head_weight") return {matrix(names.head, element, width, config.vocabulary)};
  if (name == "pos_emb") return {positions(element)};
  if (name == "final_ln_weight") return {vector(names.final_norm + ".weight", element, width)};
  if (name == "final_ln_bias") return {vector(names.final_norm + ".bias", element, width)};

  const std::string prefix = fmt::format("{}{}.", names.layer, layer);
  if (name == "ln1_gamma") return {vector(prefix + names.attention_norm + ".weight", element, width)};
  if (name == "ln2_gamma") return {vector(prefix + names.mlp_norm + ".weight", element, width)};

  // The rest are `w` or `b`, and then the product's letter or digit.
  const auto linear = [&](const std::string& stem, int64_t in, int64_t out, bool is_turned = false) {
    const decoder::MatrixForm form{.paired_head_size = is_turned && model_.are_pairs_adjacent ? model_.head_size : 0};
    return name[0] == 'w' ? matrix(prefix + stem, element, in, out, form)
                          : vector(prefix + stem + ".bias", element, out, form);
  };
  switch (name.at(1)) {
    case 'q':
      return {linear(names.query, width, width, true)};
    case 'k':
      return {linear(names.key, width, shared, true)};
    case 'v':
      return {linear(names.value, width, shared)};
    case 'o':
      return {linear(names.attention_out, width, width)};
    case '1':
      return {linear(names.gate, width, config.hidden), linear(names.up, width, config.hidden)};
    default:
      return {linear(names.down, config.hidden, width)};
  }
}

Tensor Weights::matrix(const std::string& stem, Element element, int64_t in, int64_t out, decoder::MatrixForm form) {
  const std::string name = stem + ".weight";
  convert(name, element);
  const bool is_shared = is_tied_ && stem == model_.names.embedding;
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
  const std::string name = model_.names.positions + ".weight";
  if (!model_.checkpoint.has(name)) {
    throw Error("the weights have no '{}'", name).fix("make rope_theta above 0, or has_pos_emb false");
  }
  convert(name, element);
  return writer_.embed_positions(name, file_.config.width);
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
