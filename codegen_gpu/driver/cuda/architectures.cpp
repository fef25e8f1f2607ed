#include <charconv>

#include "codegen_gpu/driver/cuda/cuda.h"
#include "support/error.h"

namespace braze::codegen_gpu::cuda {
namespace {

constexpr int kKiB = 1024;

struct UsualCard {
  int compute_units, unit_lds_kib, block_lds_kib, most_waves;
};

UsualCard usual_card(int capability) {
  static const std::map<int, UsualCard> listed = {
      {70, {80, 96, 96, 16}},   {75, {40, 64, 64, 8}},     {80, {108, 164, 163, 16}},
      {89, {128, 100, 99, 12}}, {90, {132, 228, 227, 16}}, {100, {148, 228, 227, 16}}};
  if (const auto found = listed.find(capability); found != listed.end()) return found->second;
  return capability < 80 ? UsualCard{28, 64, 48, 16} : UsualCard{82, 100, 99, 12};
}

}  // namespace

Architecture architecture_named(std::string_view id) {
  const std::string_view digits = id.substr(id.starts_with("sm_")  ? 3
                                            : id.starts_with("sm") ? 2
                                                                   : id.size());
  int capability = 0;
  const char* end = std::from_chars(digits.begin(), digits.end(), capability).ptr;
  demand(end == digits.end() && capability >= 60 && capability < 1000,
         "unknown GPU architecture {:?}; NVIDIA's are written as sm_90, from sm_60 on", id);
  const UsualCard card = usual_card(capability);
  return {.wave = 32,
          .cores = capability >= 80 ? MatrixCores::Mma : MatrixCores::None,
          .compute_units = card.compute_units,
          .unit_lds_bytes = card.unit_lds_kib * kKiB,
          .block_lds_bytes = card.block_lds_kib * kKiB,
          .registers = 512,
          .register_granule = 8,
          .most_waves = card.most_waves,
          .needs_aligned_vectors = true,
          .id = fmt::format("sm_{}", capability)};
}

}  // namespace braze::codegen_gpu::cuda
