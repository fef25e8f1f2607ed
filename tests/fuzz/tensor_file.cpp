#include <sstream>

#include "api/files/tensor_files.h"
#include "tests/fuzz/fuzzer.h"

using namespace braze::api;

void braze::fuzz(const std::string& input) {
  std::ostringstream out;
  if (input.starts_with(kNpyMagic)) {
    const Tensor tensor = read_npy(input);
    write_npy(tensor, out);
    require(read_npy(out.view()).shape() == tensor.shape());
  } else {
    const std::vector<NamedTensor> tensors = read_safetensors(input);
    write_safetensors(tensors, out);
    require(read_safetensors(out.view()).size() == tensors.size());
  }
}
