#include "graph/ir/printer.h"
#include "graph/text/parser.h"
#include "tests/fuzz/fuzzer.h"

using namespace braze::api;

void braze::fuzz(const std::string& input) { check_round_trip(input, parse_graph); }
