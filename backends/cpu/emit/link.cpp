#include "backends/cpu/emit/link.h"

#include <elf.h>

#include <cstring>
#include <map>
#include <vector>

#include "runtime/base/error.h"

namespace rlxc {
namespace {

template <class T>
std::vector<T> read_table(std::string_view object, size_t offset, size_t bytes) {
  std::vector<T> table(bytes / sizeof(T));
  object.copy(reinterpret_cast<char*>(table.data()), bytes, offset);
  return table;
}

// `word` with the distance from it to its target filled in.
uint32_t relocate(uint32_t word, uint32_t kind, uint32_t distance) {
  const uint32_t words = (distance >> 2 & 0x7ffff) << 5;
  switch (kind) {
    case R_X86_64_PC32:
      return distance;
    case R_AARCH64_LD_PREL_LO19:
      return word | words;
    case R_AARCH64_ADR_PREL_LO21:
      return word | words | (distance & 3) << 29;
    default:
      throw Error("a CPU kernel needs relocation type {}", kind);
  }
}

}  // namespace

std::string link_image(std::string_view object) {
  const Elf64_Ehdr header = read_table<Elf64_Ehdr>(object, 0, sizeof(Elf64_Ehdr))[0];
  const auto sections = read_table<Elf64_Shdr>(object, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));

  std::string image;
  std::map<size_t, size_t> starts;
  for (const bool code : {true, false}) {
    for (size_t i = 0; i < sections.size(); ++i) {
      const Elf64_Shdr& section = sections[i];
      if (!(section.sh_flags & SHF_ALLOC) || ((section.sh_flags & SHF_EXECINSTR) != 0) != code) continue;
      image.resize(image.size() + -image.size() % std::max<size_t>(section.sh_addralign, 1));
      starts[i] = image.size();
      image += object.substr(section.sh_offset, section.sh_size);
    }
  }

  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_RELA) continue;
    const Elf64_Shdr& table = sections[section.sh_link];
    const auto symbols = read_table<Elf64_Sym>(object, table.sh_offset, table.sh_size);
    for (const Elf64_Rela& relocation : read_table<Elf64_Rela>(object, section.sh_offset, section.sh_size)) {
      const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      if (!starts.contains(symbol.st_shndx)) {
        throw Error("a CPU kernel imports '{}'", &object[sections[table.sh_link].sh_offset + symbol.st_name]);
      }
      const size_t place = starts.at(section.sh_info) + relocation.r_offset;
      const size_t target = starts[symbol.st_shndx] + symbol.st_value + relocation.r_addend;
      const uint32_t word =
          relocate(read_table<uint32_t>(image, place, 4)[0], ELF64_R_TYPE(relocation.r_info), target - place);
      std::memcpy(&image[place], &word, sizeof word);
    }
  }
  return image;
}

}  // namespace rlxc
