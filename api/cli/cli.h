#pragma once

#include <functional>
#include <iosfwd>
#include <map>
#include <string>
#include <vector>

namespace braze::api {

/// What `braze doctor` shows of the host, such as its release of PyTorch.
using HostFacts = std::function<std::map<std::string, std::string>()>;

/// Runs the `braze` command on `arguments`, which leave out its name. Returns the exit status.
int run_cli(const std::vector<std::string>& arguments, std::ostream& out, std::ostream& err,
            const HostFacts& host = {});

}  // namespace braze::api
