#pragma once

#include <atomic>
#include <mutex>

#include "runtime/base/array.h"
#include "runtime/base/draw.h"
#include "runtime/base/mapped_file.h"
#include "runtime/package/package.h"
#include "runtime/session/device.h"
#include "runtime/session/outline.h"

namespace rlxc {

// Each entry point of a model is an executable of its own. They share the weights.
constexpr std::string_view kMainEntry = "main", kBackwardEntry = "backward", kEncoderEntry = "encoder";

// An executable with its weights, loaded on a device, after `init`. Runs do not change it, so threads may share it.
class Model {
 public:
  // `placed` has, by value, the constants that have memory already. The weights among them must be in it.
  Model(Executable executable, const Arrays& weights, const Device& device, std::vector<Region> placed = {});

  // Loads the package's best executable for the device, or the one for `arch`.
  static Model from_package(const Package& package, const Device& device, std::string_view arch = {},
                            std::string_view entry = kMainEntry);
  static constexpr std::string_view kSidecarPrefix = "rlxc.executable.", kGraphSidecar = "rlxc.graph";
  static std::string sidecar_id(std::string_view target, std::string_view arch, std::string_view entry = kMainEntry);
  static std::string alternative_id(std::string_view target, std::string_view arch, const Dropped& dropped);
  // With the code that it shares with another architecture's.
  static Executable read_executable(const Package& package, const SidecarEntry& sidecar);
  static constexpr std::string_view kAlternativePrefix = "rlxc.alternative.";
  // A split model's package has a weight under its own name if all ranks share it, and else under one for each rank.
  static std::string name_on_rank(std::string_view weight, int rank);
  static const TensorEntry* find_weight(const Package& package, std::string_view weight, int rank);
  static bool is_executable(const SidecarEntry& sidecar);  // Of any entry point.
  static bool is_compiled(const Package& package);         // Whether it holds any of rlxc's executables.
  static bool has_backward(const Package& package);
  static std::vector<std::string> archs_in(const Package& package, std::string_view target);

  Blobs sidecars;  // What travels with it, such as its tokenizer.
  Arrays sources;  // The weights that it was made from. Only a model with a `backward` entry point keeps them.
  std::unique_ptr<Model> encoder;  // That entry point, which an encoder-decoder has. See decoder_interface.h.

  Arrays defaults;  // For those of its executable's inputs that a caller may leave out.
  Arrays with_defaults(Arrays inputs) const;

  // Makes the model without some presumptions, if it can. That happens once for each, when a run first needs it.
  std::function<std::optional<Model>(const Dropped&)> make_alternative;
  const Model* alternative(const Dropped& dropped) const;  // It lives as long as this one.

  Draw next_draw() const;
  std::optional<Draw> last_draw() const;

  // Makes the weights those in `sources`, and runs `init` again. Contexts stay valid, but none may be running.
  void reload_weights();
  // The CPU reads weights in place. Copying those that `init` left frees the model from its files or its caller's
  // memory.
  void copy_weights();
  const FileWatch& files() const { return files_; }  // Those that a run reads.

  const Executable& executable() const { return executable_; }
  const Outline& outline() const { return outline_; }
  const Device& device() const { return *device_; }
  const Module& module() const { return *module_; }
  // By value: the weights and the results of `init`. Those that only `init` reads are gone.
  const std::vector<Region>& constants() const { return constants_; }

 private:
  void place_constants(const Arrays& weights, const std::vector<int>& ids);
  void run_init(const Arrays& weights);
  void watch_constants();

  // All that runs change.
  struct Shared {
    std::mutex mutex;
    std::map<Dropped, std::unique_ptr<const Model>> alternatives;
    std::atomic<int64_t> draws = 0, last_entropy = 0;
  };

  std::unique_ptr<Shared> shared_ = std::make_unique<Shared>();
  Executable executable_;
  Outline outline_{executable_};
  const Device* device_;
  std::unique_ptr<Module> module_;
  std::vector<Region> constants_;
  FileWatch files_;
};

// Whether a run needs each value: all but those that `init` has finished with.
std::vector<bool> outlives_init(const Executable& executable);

// `regions` says where each value lies.
std::vector<Launch> make_launches(std::span<const Executable::Dispatch> steps, const Bindings& bindings,
                                  const std::vector<Region>& regions);

// Runs a recording of those launches, and returns an interval for each dispatch.
std::vector<Interval> time_dispatches(Recording& recording, std::span<const Executable::Dispatch> steps,
                                      const Bindings& bindings);

}  // namespace rlxc
