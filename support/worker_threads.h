#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

namespace braze {

/// Calls task(0) ... task(count - 1) on threads with large stacks, at most one for each CPU that
/// the process may use. The threads end before this returns, so a later fork misses none. After a
/// task throws, no new one starts, and the exception is rethrown here.
///
/// If it takes long, a terminal on standard error shows `activity` and the progress meanwhile.
void run_on_workers(std::string_view activity, std::size_t count,
                    const std::function<void(std::size_t)>& task);

}  // namespace braze
