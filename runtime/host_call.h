#pragma once

#include <cstdint>
#include <span>

#include "runtime/host.h"
#include "runtime/plan.h"

namespace braze::runtime {

/// The address for a step to use: an empty tensor may have none, and gets a dummy.
void* usable_address(void* data);

/// Runs `step` on the host, and stores the symbols that it defines and the addresses of its
/// results. A result that breaks the rules of Host::result is an error.
void run_host_step(const Plan& plan, const PlannedStep& step, Host& host, std::span<void*> buffers,
                   std::span<std::int64_t> symbols);

}  // namespace braze::runtime
