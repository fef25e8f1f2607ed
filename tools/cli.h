#pragma once

#include <iosfwd>
#include <string>
#include <vector>

namespace braze {

/// Runs the `braze` command on `arguments`, which leave out its name. Returns the exit status.
int run_cli(const std::vector<std::string>& arguments, std::ostream& out, std::ostream& err);

}  // namespace braze
