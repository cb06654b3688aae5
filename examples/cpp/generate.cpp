// Streams a language model's continuation of a prompt: generate MODEL.rlxp PROMPT

#include <iostream>
#include <rlxc/rlxc.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: generate MODEL.rlxp PROMPT");
  rlxc::Generator generator(rlxc::Model::load(argv[1]), argv[2], {"max-tokens=32", "no-logits"});
  while (const auto step = generator.next()) std::cout << std::string_view(step->text, step->text_size) << std::flush;
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
