#include <gmock/gmock.h>

#include <random>
#include <sstream>

#include "api/files/model_file.h"
#include "api/files/tensor_files.h"
#include "graph/ir/dtype.h"
#include "tests/core/scratch.h"

namespace braze::api {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::string elements_of(const Tensor& tensor) {
  std::ostringstream out;
  write_elements(tensor, out);
  return out.str();
}

std::string npy_with(std::string_view header, std::string_view elements) {
  return fmt::format("{}{}{}{}{}{}{}", kNpyMagic, '\1', '\0', static_cast<char>(header.size()),
                     '\0', header, elements);
}

TEST(TensorFiles, KeepEachDtypeAndShape) {
  const ScratchFolder folder;
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    const auto dtype = static_cast<DType>(round % (static_cast<int>(DType::F64) + 1));
    std::vector<std::int64_t> shape(random() % 4);
    for (std::int64_t& size : shape) size = random() % 4;
    const Tensor tensor = Tensor::empty(dtype, shape);
    std::generate_n(static_cast<char*>(tensor.data()), tensor.element_count() * byte_size(dtype),
                    [&] { return random() % 2; });
    for (const char* name : {"t.safetensors", "t.npy"}) {
      write_tensors(folder.path() / name, std::array{NamedTensor{"a \"name\"", tensor}});
      const Tensor read = read_tensors(folder.path() / name).at(0).tensor;
      EXPECT_EQ(std::tuple(read.dtype(), read.shape(), elements_of(read)),
                std::tuple(dtype, shape, elements_of(tensor)));
      if (dtype == DType::BF16) break;
    }
  }
}

TEST(TensorFiles, RefuseWhatDoesNotAddUp) {
  const auto expect_refusal = [](std::string_view dtype, std::string_view shape, const char* why) {
    const std::string header =
        fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}", dtype, shape);
    EXPECT_THAT([&] { read_npy(npy_with(header, "abcd")); }, ThrowsMessage<Error>(HasSubstr(why)));
  };
  expect_refusal("<f4", "(2,)", "has 4 bytes, not 8");
  expect_refusal("<f4", "(4611686018427387905, 1)", "has the shape");
  expect_refusal("<f4", "(-1,)", "has the shape");
  expect_refusal("<f4", "(1", "malformed");
  expect_refusal(">f4", "(1,)", "little-endian");
  expect_refusal("|O", "(1,)", "little-endian");
  expect_refusal("|b1", "(4,)", "neither 0 nor 1");
}

TEST(ModelFile, NoDamageChangesWhatIsRead) {
  const std::string whole = read_file("tests/python/version_1.braze");
  const auto rewritten = [](const std::string& bytes) {
    std::ostringstream out;
    write_model(read_model(bytes, nullptr), out);
    return out.str();
  };
  const std::string expected = rewritten(whole);
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    EXPECT_THROW(read_model(std::string_view(whole).substr(0, random() % whole.size()), nullptr),
                 Error);
    std::string damaged = whole;
    damaged[random() % whole.size()] ^= 1 << random() % 8;
    try {
      EXPECT_EQ(rewritten(damaged), expected);  // It hit padding.
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::InvalidArgument);
    }
  }
}

}  // namespace
}  // namespace braze::api
