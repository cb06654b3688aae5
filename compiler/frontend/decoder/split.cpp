#include "compiler/frontend/decoder/split.h"

#include "runtime/base/collective.h"
#include "runtime/base/slab.h"

namespace rlxc::decoder {
namespace {

// Positions along one axis of a tensor. Those past its end are zeros, which add nothing to any sum.
struct Stretch {
  int64_t start, count;

  Stretch operator*(int64_t factor) const { return {start * factor, count * factor}; }
  Stretch operator+(int64_t offset) const { return {start + offset, count}; }
};

// Whole rows stay where the file has them, and anything else is copied.
Weight take_stretches(const Weight& whole, int axis, const std::vector<Stretch>& stretches) {
  const Array& array = whole.array;
  const int64_t extent = array.shape[axis];
  if (const auto [start, count] = stretches[0]; axis == 0 && stretches.size() == 1 && start + count <= extent) {
    const uint64_t row = array.data.size() / extent;
    Weight rows{{array.dtype, array.shape, array.data.slice(start * row, count * row)}, whole.file};
    rows.array.shape[0] = count;
    rows.offset = whole.offset + start * row;
    return rows;
  }
  int64_t total = 0;
  for (const Stretch& stretch : stretches) total += stretch.count;
  const Array part = zeros_with(array, axis, total);
  for (int64_t done = 0; const auto& [start, count] : stretches) {
    copy_slab(array, start, part, std::exchange(done, done + count), axis, std::min(count, extent - start));
  }
  array.data.release_pages();
  return {part};
}

class Splitter {
 public:
  Splitter(Description& model, const Options& options)
      : model_(model),
        names_(model.names),
        rank_(options.rank),
        ranks_(options.ranks),
        quantize_(find_quantized_format(options.quantize)) {}

  void split() {
    check_heads();
    const Stretch heads = share_of(model_.heads), hidden = share_of(model_.hidden, hidden_block());
    // With fewer key heads than ranks, neighbours each keep a copy of the one that their queries read.
    const Stretch kv_heads{rank_ * model_.kv_heads / ranks_, share_of(model_.kv_heads).count};
    for (int64_t layer = 0; layer < model_.layers; ++layer) {
      split_attention(layer, heads * model_.head_size, kv_heads * model_.head_size);
      if (model_.is_gated) cut_results(in_layer(layer, names_.gate), model_.hidden, {hidden});
      cut_results(in_layer(layer, names_.up), model_.hidden, {hidden});
      cut_terms(in_layer(layer, names_.down), model_.hidden, hidden);
    }
    const Stretch tokens = share_of(model_.vocabulary);
    cut(names_.embedding + ".weight", {model_.vocabulary, model_.width}, 0, {tokens});
    if (!model_.is_tied) cut(names_.head + ".weight", {model_.vocabulary, model_.width}, 0, {tokens});

    model_.part = {ranks_, tokens.start, std::exchange(model_.vocabulary, tokens.count)};
    model_.heads = heads.count;
    model_.kv_heads = kv_heads.count;
    model_.hidden = hidden.count;
  }

 private:
  void check_heads() const {
    const auto fits = [&](int64_t ranks) {
      return model_.heads % ranks == 0 && (model_.kv_heads % ranks == 0 || ranks % model_.kv_heads == 0);
    };
    if (fits(ranks_)) return;
    Ints fitting;
    for (int64_t ranks = 1; ranks <= std::min(model_.heads, kMostRanks); ++ranks) {
      if (fits(ranks)) fitting.push_back(ranks);
    }
    const bool is_of_queries = model_.heads % ranks_ != 0;
    throw Error("{} ranks do not divide its {} {}", ranks_, is_of_queries ? model_.heads : model_.kv_heads,
                is_of_queries ? "heads" : "key and value heads")
        .fix("use one of these numbers of ranks: {}", join(fitting));
  }

  std::string in_layer(int64_t layer, const std::string& name) const {
    return fmt::format("{}{}.{}", names_.layer, layer, name);
  }

  Stretch share_of(int64_t extent, int64_t block = 1) const {
    const int64_t count = ceil_div(extent, ranks_ * block).offset() * block;
    return {rank_ * count, count};
  }

  // How many neighbouring terms of a matrix's sums are, or will be, quantized together.
  int64_t block_of(const std::string& matrix, int64_t terms) const {
    const QuantizedFormat* format = model_.checkpoint.at(matrix + ".weight").format;
    if (!format && quantize_ && terms % quantize_->block_elements == 0) format = quantize_;
    return format ? format->block_elements : 1;
  }

  int64_t hidden_block() const {
    int64_t largest = 1;
    for (int64_t layer = 0; layer < model_.layers; ++layer) {
      largest = std::max(largest, block_of(in_layer(layer, names_.down), model_.hidden));
    }
    return largest;
  }

  void split_attention(int64_t layer, Stretch queries, Stretch keys) {
    const int64_t all = model_.heads * model_.head_size, shared = model_.kv_heads * model_.head_size;
    if (model_.is_qkv_fused) {
      cut_results(in_layer(layer, names_.query_key_value), all + 2 * shared,
                  {queries, keys + all, keys + all + shared});
    } else {
      cut_results(in_layer(layer, names_.query), all, {queries});
      cut_results(in_layer(layer, names_.key), shared, {keys});
      cut_results(in_layer(layer, names_.value), shared, {keys});
    }
    cut_terms(in_layer(layer, names_.attention_out), all, queries);
  }

  // Of a linear layer from the model's width: the rank makes only these of its results.
  void cut_results(const std::string& name, int64_t results, const std::vector<Stretch>& kept) {
    cut_matrix(name, results, model_.are_layers_transposed ? 1 : 0, kept);
    if (model_.checkpoint.has(name + ".bias")) cut(name + ".bias", {results}, 0, kept);
  }

  // Of one to the model's width: the rank sums only these of its terms. The bias is added to the sum of all.
  void cut_terms(const std::string& name, int64_t terms, Stretch kept) {
    check_whole_blocks(name + ".weight", kept, block_of(name, terms));
    cut_matrix(name, terms, model_.are_layers_transposed ? 0 : 1, {kept});
  }

  void cut_matrix(const std::string& name, int64_t extent, int axis, const std::vector<Stretch>& kept) {
    cut(name + ".weight", axis == 0 ? Ints{extent, model_.width} : Ints{model_.width, extent}, axis, kept);
  }

  void cut(const std::string& name, const Ints& shape, int axis, std::vector<Stretch> kept) {
    StoredTensor tensor = model_.checkpoint.at(name, shape);
    tensor.shape[axis] = 0;
    for (Stretch& stretch : kept) {
      tensor.shape[axis] += stretch.count;
      if (!tensor.format || axis + 1 < std::ssize(shape)) continue;
      const int64_t block = tensor.format->block_elements;
      check_whole_blocks(name, stretch, block);
      stretch = Stretch{stretch.start / block, stretch.count / block} * tensor.format->block_bytes;
    }
    tensor.weight = take_stretches(tensor.weight, axis, kept);
    tensor.weight.split_axis = axis;
    model_.checkpoint.tensors[name] = std::move(tensor);
  }

  void check_whole_blocks(const std::string& name, Stretch stretch, int64_t block) const {
    if (stretch.start % block == 0 && stretch.count % block == 0) return;
    throw Error("{} ranks would each take {} columns of '{}', which is quantized in blocks of {}", ranks_,
                stretch.count, name, block)
        .fix("use fewer ranks, or weights with smaller blocks or none");
  }

  Description& model_;
  const Names& names_;
  int64_t rank_, ranks_;
  const QuantizedFormat* quantize_;
};

}  // namespace

Description part_for_rank(Description whole, const Options& options) {
  if (options.ranks > 1) Splitter(whole, options).split();
  return whole;
}

}  // namespace rlxc::decoder
