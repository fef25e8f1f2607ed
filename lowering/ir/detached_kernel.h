#pragma once

#include <vector>

#include "lowering/ir/loop_ir.h"

namespace braze::lowering {

/// A kernel that numbers its own loops, buffers and faults from 0, so that the kernels of repeated
/// layers print alike and compile once.
struct DetachedKernel {
  Kernel kernel;
  std::vector<Buffer> buffers;
  std::vector<BufferId> buffer_ids;  ///< What the program calls each buffer.
  std::vector<int> fault_ids;
  int loop_count = 0;
};

DetachedKernel detach(const Kernel& kernel, const Program& program);

}  // namespace braze::lowering
