#pragma once

#include <string>
#include <vector>

#include "lowering/ir/loop_ir.h"
#include "lowering/ir/tuning.h"

namespace braze::lowering {

/// Two kernels that use the same buffer and were left apart.
struct FusionRefusal {
  int first_origin = -1;
  int second_origin = -1;
  std::string reason;
};

/// Joins kernels with their producers and with others that read what they read, wherever that is
/// legal and should be faster.
std::vector<FusionRefusal> fuse_kernels(Program& program, const Tuning& tuning = {});

}  // namespace braze::lowering
