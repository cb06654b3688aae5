// Compiles the digit classifier for this machine's best device, and runs it on a drawing of a 1:  classify digits.onnx

#include <cstdio>
#include <rlxc/rlxc.hpp>

int main(int argc, char** argv) try {
  const rlxc::Model model = rlxc::Model::compile(argc > 1 ? argv[1] : "digits.onnx");
  std::vector<float> image(64);
  for (size_t row = 0; row < 8; ++row) image[8 * row + 3] = image[8 * row + 4] = 1;
  const int64_t shape[] = {1, 1, 8, 8};

  rlxc::Context context(model);
  const std::vector<rlxc_tensor> outputs = context.run({{RLXC_F32, 4, shape, image.data(), nullptr}});
  std::printf("%d, on %s\n", static_cast<int>(*static_cast<const int64_t*>(outputs[0].data)), model.target().c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
