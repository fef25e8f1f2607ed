#include <iostream>

#include "tools/cli.h"

int main(int count, char** arguments) {
  return braze::run_cli({arguments + 1, arguments + count}, std::cout, std::cerr);
}
