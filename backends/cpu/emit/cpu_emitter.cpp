#include "backends/cpu/emit/cpu_emitter.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>

#include <algorithm>
#include <mutex>

#include "backends/cpu/emit/link.h"
#include "backends/cpu/emit/llvm_ir.h"
#include "runtime/base/text.h"

namespace rlxc {
namespace {

struct Arch {
  std::string_view name, cpu, features;  // The last two are LLVM's.
  int lanes;

  bool has(std::string_view feature) const { return features.find(feature) != std::string_view::npos; }
  bool is_arm() const { return name.starts_with("aarch64"); }
};

constexpr Arch kArchs[] = {
    {"x86-64-v2", "x86-64-v2", "", 4},
    {"x86-64-v3", "x86-64-v3", "", 8},
    {"x86-64-v3+vnni", "x86-64-v3", "+avxvnni,+fast-dpwssd", 8},
    {"x86-64-v4", "x86-64-v4", "", 16},
    {"x86-64-v4+vnni", "x86-64-v4", "+avx512vnni,+fast-dpwssd", 16},
    {"x86-64-v4+bf16", "x86-64-v4", "+avx512vnni,+fast-dpwssd,+avx512bf16", 16},
    {"aarch64", "generic", "", 4},
    {"aarch64+dot", "generic", "+dotprod", 4},
    {"aarch64+bf16", "generic", "+dotprod,+bf16", 4},
};

const Arch& find_arch(const std::string& name) {
  const Arch* found = std::ranges::find(kArchs, name, &Arch::name);
  if (found != std::end(kArchs)) return *found;
  throw Error("'{}' is not a cpu architecture", name)
      .fix("use --arch with native, {}", join(kArchs, ", ", [](const Arch& arch) { return arch.name; }));
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Arch& arch) {
  static std::once_flag once;
  std::call_once(once, [] {
    // Strength reduction would double the compile time, to find the addresses that build_function gives already.
    // And the templates order their instructions to fit the registers, which the scheduler undoes.
    const std::array arguments = {"rlxc", "-disable-lsr", "-enable-misched=false", "-pre-RA-sched=source"};
    llvm::cl::ParseCommandLineOptions(arguments.size(), arguments.data());
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
  const bool arm = arch.is_arm();
  const std::string triple = arm ? "aarch64-unknown-linux-gnu" : "x86_64-unknown-linux-gnu";
  std::string problem;
  // The tiny code model addresses constants by distance alone, where the small one would need page alignment.
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, problem)
          ->createTargetMachine(triple, arch.cpu, arch.features, {}, llvm::Reloc::PIC_,
                                arm ? llvm::CodeModel::Tiny : llvm::CodeModel::Small, llvm::CodeGenOptLevel::Less));
}

// The descriptor is optimised already, so only LLVM's code generator runs.
class Generator {
 public:
  Generator(const Arch& arch, llvm::CodeGenFileType form)
      : machine_(make_machine(arch)),
        intrinsics_{arch.is_arm() ? 0 : arch.lanes, arch.has("vnni"), arch.has("dotprod")} {
    if (machine_->addPassesToEmitFile(passes_, stream_, nullptr, form)) {
      throw Error("LLVM cannot generate {} code", arch.name);
    }
  }

  std::string run(const KernelDescriptor& descriptor, int lanes) {
    llvm::Module module("rlxc", context_);
    module.setTargetTriple(machine_->getTargetTriple().str());
    module.setDataLayout(machine_->createDataLayout());
    llvm::Function* function = build_function(descriptor, module, intrinsics_);
    function->setDoesNotThrow();
    function->addFnAttr("min-legal-vector-width", std::to_string(32 * lanes));
    bytes_.clear();
    passes_.run(module);
    return std::string(bytes_);
  }

 private:
  llvm::LLVMContext context_;
  std::unique_ptr<llvm::TargetMachine> machine_;
  Intrinsics intrinsics_;
  llvm::SmallString<0> bytes_;
  llvm::raw_svector_ostream stream_{bytes_};
  llvm::legacy::PassManager passes_;
};

}  // namespace

std::vector<std::string> cpu_archs(SpecialWork work) {
  std::vector<std::string> archs = {"x86-64-v2", "x86-64-v3", work.integer_products ? "x86-64-v4+vnni" : "x86-64-v4",
                                    "aarch64"};
  if (work.integer_products) archs.insert(archs.end(), {"x86-64-v3+vnni", "aarch64+dot"});
  if (work.bf16_products) archs.insert(archs.end(), {"x86-64-v4+bf16", "aarch64+bf16"});
  return archs;
}

Target cpu_target(const std::string& name) {
  const Arch& arch = find_arch(name);
  return {.backend = "cpu",
          .arch = name,
          .lanes = arch.lanes,
          .vector_registers = arch.lanes == 16 || arch.is_arm() ? 32 : 16,
          .shared_bytes = 512 << 10,  // It lies on the stack.
          .cache_kib = 32,
          .has_fma = name != "x86-64-v2",
          .has_f16_casts = name != "x86-64-v2",
          .has_bf16_dot = arch.has("bf16"),
          .has_byte_dot = arch.has("dotprod"),
          .has_byte_shuffle = true,
          .code_bits = arch.has("vnni") ? 8 : 7};
}

std::string emit_cpu_code(const KernelDescriptor& descriptor, const Target& target) {
  // Setting the passes up costs as much as running them on a small kernel.
  thread_local std::map<std::string, Generator> generators;
  Generator& generator =
      generators.try_emplace(target.arch, find_arch(target.arch), llvm::CodeGenFileType::ObjectFile).first->second;
  return link_image(generator.run(descriptor, target.lanes));
}

std::string emit_cpu_assembly(const KernelDescriptor& descriptor, const Target& target) {
  return Generator(find_arch(target.arch), llvm::CodeGenFileType::AssemblyFile).run(descriptor, target.lanes);
}

}  // namespace rlxc
