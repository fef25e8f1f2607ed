#include <iostream>

#include "api/cli/cli.h"

int main(int count, char** arguments) {
  return braze::api::run_cli({arguments + 1, arguments + count}, std::cout, std::cerr);
}
