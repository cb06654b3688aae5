#include "compiler/frontend/ck/memory.h"

#include "compiler/frontend/ck/standard.h"
#include "compiler/graph/build.h"

namespace rlxc::ck {
namespace {

Dimension unpadded(Dimension dimension) {
  using enum Dimension;
  if (dimension == AlignedEmbed) return Embed;
  if (dimension == AlignedHead) return Head;
  return dimension == AlignedIntermediate ? Intermediate : dimension;
}

}  // namespace

Memory::Memory(const File& file, decoder::Description& model, decoder::Writer& writer)
    : file_(file),
      writer_(writer),
      weights_(file, model, writer),
      embedded_(named("embedded_input").buffer),
      input_(named("input").buffer),
      output_(named("output").buffer) {
  if (file.buffers[input_].scope != Scope::Layer || file.buffers[input_].alias_of) {
    throw Error("'input' is global or an alias, but in each layer it is the output of the one before")
        .fix("give it the scope 'layer', and no alias_of");
  }
  if (file.buffers[embedded_].scope != Scope::Global) {
    throw Error("'embedded_input' has the scope 'layer'").fix("make it global");
  }
  check_alias(file.buffers[input_], file.buffers[embedded_]);
  check_alias(file.buffers[input_], file.buffers[output_]);
  for (const Buffer& buffer : file.buffers) {
    if (!buffer.alias_of || !file.is_enabled(buffer)) continue;
    const Buffer& target = file.buffers[*buffer.alias_of];
    check_alias(buffer, target);
    if (buffer.scope == Scope::Global && target.scope == Scope::Layer) {
      throw Error("{} is global, but an alias of {}, of which each layer has its own", quote(buffer.name),
                  quote(target.name))
          .fix("give the two one scope");
    }
  }
}

// An alias that is left at the default type takes that of its storage.
void Memory::check_alias(const Buffer& alias, const Buffer& target) const {
  Buffer as_stored = alias;
  as_stored.element = target.element;
  const bool is_other_type = alias.element != Element::Fp32 && alias.element != target.element;
  if (!is_other_type && file_.is_enabled(target) && file_.bytes(as_stored) <= file_.bytes(target)) return;
  const auto type = [&](const Buffer& buffer) {
    return fmt::format("{}[{}]", name_in(kElementNames, buffer.element), join(file_.extents(buffer.shape)));
  };
  throw Error("{} is {}, but shares the storage of {}, which is {}", quote(alias.name), type(alias), quote(target.name),
              file_.is_enabled(target) ? type(target) : "disabled")
      .fix("give the two one dtype, shape and condition");
}

Memory::Use Memory::named(std::string_view name, int64_t layer) const {
  const std::optional<size_t> buffer = file_.find_buffer(name);
  if (!buffer) throw Error("there is no buffer '{}', which running needs", name).fix("declare it");
  return {*buffer, layer, find_standard_buffer(name)};
}

Memory::Storage Memory::storage_of(const Use& use) const {
  size_t buffer = use.buffer;
  int64_t layer = use.layer;
  while (true) {
    if (const std::optional<size_t> target = file_.buffers[buffer].alias_of) {
      buffer = *target;
    } else if (buffer == input_) {
      buffer = layer-- == 0 ? embedded_ : output_;
    } else {
      return {buffer, file_.buffers[buffer].scope == Scope::Layer ? layer : 0};
    }
  }
}

void Memory::check_shape(const Buffer& buffer, const Buffer& standard) const {
  if (!file_.is_enabled(buffer)) {
    throw Error("the buffer {} is disabled", quote(buffer.name)).fix("use another, or change its condition or role");
  }
  const Ints given = file_.extents(buffer.shape), wanted = file_.extents(standard.shape);
  if (given == wanted) return;
  throw Error("the buffer {} is [{}], where [{}] is needed", quote(buffer.name), join(given), join(wanted))
      .fix("use a buffer with the shape of '{}'", standard.name);
}

// Shapes that are equal with their padding may differ without it, and then cannot stand for each other.
std::string Memory::layout_of(const Buffer& standard) const {
  return join(standard.shape, ", ", [&](const Axis& axis) {
    if (axis.dimension == Dimension::Tokens) return std::string("tokens");
    return fmt::format("{}{}{}", axis.times > 1 ? "2 * " : "", file_.value(unpadded(axis.dimension)),
                       axis.over > 1 ? " / 2" : "");
  });
}

Memory::Contents Memory::load(const Buffer& buffer, int64_t layer) try {
  const Buffer* standard = find_standard_buffer(buffer.name);
  if (!standard || standard->role != Role::Weight || standard->scope != buffer.scope) {
    throw Error("no tensor of a model belongs in it")
        .fix("give it the name and scope of a standard weight, or alias one");
  }
  check_shape(buffer, *standard);
  return {weights_.load(buffer, layer), layout_of(*standard)};
} catch (const Error& error) {
  throw error.within("the weight {}", quote(buffer.name));
}

Parts Memory::read(const Use& use, Calls calls) {
  check_shape(file_.buffers[use.buffer], *use.standard);
  const Storage storage = storage_of(use);
  const Buffer& owner = file_.buffers[storage.first];
  if (owner.role == Role::Weight && !contents_.contains(storage)) contents_[storage] = load(owner, storage.second);

  const auto& [parts, layout, valid] = contents_[storage];
  const std::string name =
      quote(owner.name) + (owner.scope == Scope::Layer ? fmt::format(" of layer {}", storage.second) : "");
  if (parts.empty() || (calls.prefill && !valid.prefill) || (calls.decode && !valid.decode)) {
    throw Error("it reads {}, which nothing has written{}", name,
                parts.empty()   ? ""
                : valid.prefill ? " in decode"
                                : " in prefill")
        .fix("put a node that writes it earlier, or bind another buffer");
  }
  if (layout != layout_of(*use.standard)) {
    throw Error("{} holds [{}], where [{}] is needed", name, layout, layout_of(*use.standard))
        .fix("use a buffer with the shape of '{}'", use.standard->name);
  }
  return parts;
}

void Memory::write(const Use& use, Parts parts, Calls calls) {
  check_shape(file_.buffers[use.buffer], *use.standard);
  const Storage storage = storage_of(use);
  const Buffer& owner = file_.buffers[storage.first];
  if (owner.role == Role::Weight) throw Error("it writes the weight {}", quote(owner.name)).fix("bind an activation");
  const std::optional<DType> dtype = float_type(owner.element);
  if (!dtype) {
    throw Error("{} is declared {}, which only a weight can be", quote(owner.name),
                name_in(kElementNames, owner.element))
        .fix("use fp32, bf16 or fp16");
  }
  for (Tensor& part : parts) part = widen(cast(part, *dtype));

  // In the calls that skip this write, the buffer keeps what it had.
  Contents written{std::move(parts), layout_of(*use.standard), calls};
  Contents& held = contents_[storage];
  const bool is_kept = (!calls.prefill && held.valid.prefill) || (!calls.decode && held.valid.decode);
  if (is_kept && held.layout == written.layout && held.parts.size() == written.parts.size()) {
    for (size_t i = 0; i < held.parts.size(); ++i) {
      const Tensor decodes = writer_.is_decode_step(written.parts[i].rank());
      written.parts[i] = select(calls.decode ? decodes : ~decodes, written.parts[i], held.parts[i]);
    }
    written.valid = {};
  }
  held = std::move(written);
}

}  // namespace rlxc::ck
