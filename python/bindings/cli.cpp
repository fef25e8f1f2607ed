#include "api/cli/cli.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <iostream>

#include "python/bindings/bindings.h"

namespace braze::python {

void bind_cli(nb::module_& module) {
  // Arguments cross as bytes, because a path need not be valid UTF-8.
  module.def("run_cli", [](const std::vector<nb::bytes>& encoded, const HostFacts& host) {
    std::vector<std::string> arguments;
    arguments.reserve(encoded.size());
    for (const nb::bytes& bytes : encoded) arguments.emplace_back(bytes.c_str(), bytes.size());
    const int status = run_cli(arguments, std::cout, std::cerr, host);
    std::cout.flush();
    return status;
  });
}

}  // namespace braze::python
