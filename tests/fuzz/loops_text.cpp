#include "lowering/parser.h"
#include "lowering/printer.h"
#include "tests/fuzz/fuzzer.h"

void braze::fuzz(const std::string& input) { check_round_trip(input, parse_program); }
