#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/base/blob.h"
#include "runtime/base/collective.h"
#include "runtime/base/presumptions.h"
#include "runtime/base/rounding.h"
#include "runtime/base/shape.h"
#include "runtime/base/tensor_map.h"

namespace rlxc {

// A compiled model for one architecture, without its weights. It is plain data.
struct Executable {
  enum class Storage : uint8_t {
    Input,    // Given by the caller of each run.
    Weight,   // Given, by name, when the model is loaded.
    Derived,  // Written once by `init`.
    Arena,    // Lives within one run, in a slot that it shares with values of other lifetimes.
    State,    // Lasts between runs, for as long as its extents stay the same.
    Setting,  // i64s that the caller may set by name. Changing them records nothing anew.
  };

  struct Value {
    std::string name;
    TensorType type;
    Storage storage = Storage::Arena;
    int slot = 0;
  };

  struct Output {
    std::string name;
    int value = 0;
  };

  // A kernel of a package's executable that differs from this one only in its architecture.
  struct Sibling {
    std::string arch;
    int kernel = 0;
  };

  struct Kernel {
    std::string name;
    std::string code;  // In the back end's own form.
    int buffers = 0, scalars = 0;
    Ints workgroup = {};  // Threads along each axis. Version 1 recorded these two for CUDA alone, which needs them.
    int64_t shared_bytes = 0;
    std::vector<TensorMap> tensor_maps = {};  // They follow its scalars.
    bool is_persistent = false;  // Whether one workgroup for each processor will do along the grid's first axis.
    std::optional<Sibling> code_of = {};  // In place of code of its own.
  };

  static constexpr int kNoKernel = -1;

  struct Launch {
    int kernel = 0;
    Shape grid;
    std::vector<int> buffers;
    std::vector<int> writes;  // Those of its buffers that it may change.
    Shape scalars = {};
  };

  // One way to carry out a dispatch. The first variant whose guard is 0 runs; the last one's always is.
  struct Variant {
    Dim guard;
    std::vector<int> workspaces;  // Values that only its launches see. They take no memory unless it is chosen.
    std::vector<Launch> launches;

    std::set<int> buffers() const;  // Of all its launches.
  };

  struct Dispatch {
    std::vector<std::string> sources;  // The model's nodes that it computes.
    std::vector<int> results;          // Every variant writes them all.
    Dim flops, bytes;
    std::vector<Variant> variants;
    // If it is one, its only launch has `kNoKernel`, and its operand and its result for buffers.
    std::optional<Collective> collective = {};
  };

  // Where the host steps in. Controls cut `main` into stages: control N follows stage N.
  struct Control {
    enum class Kind : uint8_t {
      Measure,  // Reads `symbols` from the i64s of `value`.
      Loop,     // The stages up to its partner run `count` times, which may be none.
      Repeat,   // Ends a trip of its partner, and the whole loop if `count` is 0.
    };
    struct Move {
      int from = 0, to = 0;
    };

    Kind kind = Kind::Measure;
    std::string source;
    int position = 0;  // How many of `main`'s dispatches precede it.
    int value = 0, partner = 0;
    Dim count = {};
    std::vector<Move> moves = {};      // Into the values that outlast a trip.
    Shape symbols = {}, extents = {};  // Unless they are measured, the symbols become the extents, all at once.
  };

  // The integers in `value` must lie below the limit, and not below 0 or, if they may count from the end, minus the
  // limit. Otherwise the run fails with this stage.
  struct IndexCheck {
    std::string source;
    int stage = 0, value = 0;
    Dim limit;
    bool counts_from_end = false;
  };

  // An entry point that may follow a decoder's `main`, and chooses a token for each sequence from its one row of
  // logits.
  struct Sampler {
    int settings = 0, choice = 0;        // Values of state, laid out as sampler_interface.h says.
    std::vector<Dispatch> methods = {};  // By SamplingMethod.

    static TensorType settings_type(const Dim& rows);
    static TensorType choice_type(const Dim& rows);
  };

  std::string target, arch;
  std::vector<Symbol> symbols;  // One that no input binds is set by the caller or a control, or has its least value.
  std::vector<Requirement> requirements;
  std::vector<Value> values;
  std::vector<int> inputs;
  std::vector<Output> outputs;
  std::vector<Kernel> kernels;
  std::vector<Dispatch> init, main;
  std::vector<Control> controls;
  // If the rows of a batch are independent: for each input and then each output, the axis that has them, or -1.
  std::optional<Ints> batch_axes = {};
  std::optional<Sampler> sampler = {};
  InputPresumptions input_presumptions = {};
  std::vector<IndexCheck> index_checks = {};
  Rounding rounding = Rounding::Single;

  std::span<const Dispatch> stage(size_t number) const;
};

int64_t ranks_of(const Executable& executable);  // How many must run it together: 1 if it has no collectives.
// The variant of `dispatch` that serves these symbol values.
const Executable::Variant& choose_variant(const Executable::Dispatch& dispatch, const Bindings& bindings);
size_t count_launches(std::span<const Executable::Dispatch> steps, const Bindings& bindings);
// Those of the variant's kernels, joined by '+', or that of the step's collective.
std::string name_of(const Executable& executable, const Executable::Dispatch& step, const Executable::Variant& variant);

std::vector<int> values_in(const Executable& executable, Executable::Storage storage);

// Throws unless every reference is in range, every read follows its write, and no live value's slot is reused.
void validate(const Executable& executable);

// Every value starts at a multiple of this many bytes, unless the host's own memory holds it.
constexpr int64_t kRegionAlignment = 256;
constexpr int64_t aligned_size(int64_t size) {
  return (size + kRegionAlignment - 1) / kRegionAlignment * kRegionAlignment;
}

// In bytes, for these symbol values: as all of `main` needs them, or one stage. The sampler's slots come out empty.
Ints slot_sizes(const Executable& executable, const Bindings& bindings, std::optional<size_t> stage = {});
int64_t arena_bytes(const Executable& executable, const Bindings& bindings);

// The stored form: "RLXCEXEC", a u32 version, the XXH3 of the rest, then a CBOR document. Older versions are
// migrated as they are read.
std::string serialize(const Executable& executable);
Executable deserialize_executable(const Blob& bytes);

std::string to_string(const Executable& executable);

}  // namespace rlxc
