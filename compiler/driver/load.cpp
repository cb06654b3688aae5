#include "compiler/driver/load.h"

#include <filesystem>

#include "compiler/graph/text_form.h"
#include "runtime/package/package.h"

namespace rlxc {

Graph load_graph(const std::string& path, const DimRanges& ranges) {
  if (is_package(path)) {
    throw Error("{}: it is a package, which is compiled already", path)
        .fix("use `rlxc run` on it, or give the original model");
  }
  const Blob file = Blob::map_file(path);
  const std::string_view bytes = file.view();
  try {
    if (bytes.empty()) throw Error("the file is empty").fix("download or export the model again");
    if (bytes.starts_with("version https://git-lfs")) {
      throw Error("it is a Git LFS pointer, not the model").fix("run `git lfs pull`");
    }
    if (bytes.starts_with('<')) {
      throw Error("it is a web page, not a model").fix("download the raw file, not the page about it");
    }
    if (!is_graph_text(bytes)) return import_onnx(file, path, ranges);
    if (!ranges.empty()) {
      throw Error("graph text declares its own symbols").fix("edit its `symbol` lines in place of --dim");
    }
    return parse_graph(bytes, std::filesystem::path(path).parent_path());
  } catch (const Error& error) {
    throw error.within("{}", path);
  }
}

}  // namespace rlxc
