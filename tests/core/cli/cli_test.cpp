#include "api/cli/cli.h"

#include <gmock/gmock.h>

#include "cache/store.h"
#include "codegen/jit/compiler.h"
#include "support/version.h"
#include "tests/core/scratch.h"

namespace braze::api {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class Cli : public testing::Test {
 protected:
  Cli() { store.put(key, {.kind = "kernel", .description = "add\n\"relu\"", .isa = "avx2"}, "x"); }

  static std::string output(const std::vector<std::string>& arguments) {
    std::ostringstream out;
    std::ostringstream err;
    EXPECT_EQ(run_cli(arguments, out, err), 0) << err.str();
    return out.str();
  }

  static std::string complaint(const std::vector<std::string>& arguments, int status) {
    std::ostringstream out;
    std::ostringstream err;
    EXPECT_EQ(run_cli(arguments, out, err), status);
    EXPECT_EQ(out.str(), "");
    return err.str();
  }

  ScratchFolder scratch;
  ScopedVariable cache_dir{"BRAZE_CACHE_DIR", scratch.path().c_str()};
  cache::Store store{scratch.path()};
  Digest key = digest("key");
};

TEST_F(Cli, ListsEachEntryOnOneLine) {
  EXPECT_THAT(output({"cache", "ls"}), AllOf(HasSubstr(key.hex().substr(0, 12) + "  kernel  avx2"),
                                             HasSubstr("add?\"relu\"\n")));
}

TEST_F(Cli, ListsAsJson) {
  EXPECT_THAT(output({"cache", "ls", "--json"}),
              AllOf(HasSubstr(key.hex()), HasSubstr(R"("description": "add\n\"relu\"")")));
}

TEST_F(Cli, TheFolderArgumentBeatsTheVariable) {
  EXPECT_EQ(output({"cache", "ls", "--json", "--cache-dir", scratch.path() / "absent"}), "[]\n");
}

TEST_F(Cli, CountsAndClears) {
  EXPECT_THAT(output({"cache", "stats", "--json"}), HasSubstr("\"entries\": 1"));
  EXPECT_THAT(output({"cache", "clear"}), HasSubstr("removed 1 entry"));
  EXPECT_THAT(output({"cache", "stats"}), HasSubstr("entries  0"));
}

TEST_F(Cli, SortsAndFilters) {
  store.put(digest("big"), {"graph", "forward", "sse4.2", 0, {{"lines", "Model.py:3"}}},
            std::string(9000, 'x'));
  EXPECT_THAT(output({"cache", "ls", "--sort", "size"}), ContainsRegex("relu.*forward"));
  EXPECT_THAT(output({"cache", "ls", "--sort", "size", "-r"}), ContainsRegex("forward.*relu"));
  for (const auto& [flag, value] :
       {std::pair("--kind", "graph"), {"--isa", "sse4.2"}, {"--match", "model.py"}}) {
    EXPECT_THAT(output({"cache", "ls", flag, value}),
                AllOf(HasSubstr("forward"), Not(HasSubstr("relu"))));
  }
}

TEST_F(Cli, ShowsAnEntryByTheStartOfItsKey) {
  const std::string source = "extern \"C\" int twice(int x) { return 2 * x; }";
  store.put(key, {"kernel", "twice", "avx2", 0.25, {{"source", source}, {"ops", "aten.mul"}}},
            compile_to_object(source, Isa::Avx2));
  EXPECT_THAT(
      output({"cache", "show", key.hex().substr(0, 5)}),
      AllOf(HasSubstr(source), HasSubstr("aten.mul"), HasSubstr("0.250 s"), HasSubstr("ret")));
  EXPECT_THAT(output({"cache", "show", key.hex(), "--json"}), HasSubstr("\"assembly\": \"twice:"));
  EXPECT_THAT(complaint({"cache", "show", "zz"}, 1), HasSubstr("no key"));
  store.put(digest("other"), {}, "");
  EXPECT_THAT(complaint({"cache", "show", ""}, 1), HasSubstr("more digits"));
}

TEST_F(Cli, VerifyFailsUntilTheDamageIsGone) {
  EXPECT_THAT(output({"cache", "verify"}), HasSubstr("0 damaged"));
  write_file(scratch.path() / (key.hex() + ".braze"), "torn");
  std::ostringstream out;
  EXPECT_EQ(run_cli({"cache", "verify"}, out, out), 1);
  EXPECT_THAT(out.str(), HasSubstr("damaged: " + key.hex()));
  EXPECT_THAT(output({"cache", "verify", "--remove", "--json"}), HasSubstr("\"removed\": 1"));
  EXPECT_TRUE(store.files().empty());
}

TEST_F(Cli, Prunes) {
  EXPECT_THAT(output({"cache", "prune", "--older-than", "30d", "--max-size", "1M"}),
              HasSubstr("removed 0"));
  EXPECT_THAT(complaint({"cache", "prune", "--max-size", "lots"}, 2), HasSubstr("such as 500M"));
  EXPECT_THAT(output({"cache", "prune", "--max-size", "1k"}), HasSubstr("removed 1 entry"));
}

TEST_F(Cli, ExportsAndImports) {
  const std::string bundle = scratch.path() / "a bundle";
  const cache::Store other(scratch.path() / "other");
  EXPECT_THAT(output({"cache", "export", bundle}), HasSubstr("wrote 1 entry"));
  EXPECT_THAT(output({"cache", "import", bundle, "--cache-dir", other.folder()}),
              HasSubstr("imported 1 entry"));
  EXPECT_EQ(other.get(key), "x");
  EXPECT_THAT(complaint({"cache", "import", "README.md"}, 1), HasSubstr("not a bundle"));
  EXPECT_THAT(complaint({"cache", "export", scratch.path() / "absent" / "file"}, 1),
              HasSubstr("No such file"));
}

TEST_F(Cli, DoctorShowsTheVersionAndTheOptionsInForce) {
  const ScopedVariable isa("BRAZE_ISA", "sse4.2");
  EXPECT_THAT(output({"doctor"}),
              AllOf(HasSubstr(version()), HasSubstr("BRAZE_ISA"), ContainsRegex("openmp +/.*omp")));
  EXPECT_THAT(output({"doctor", "--json"}), HasSubstr("\"isa\": \"sse4.2\""));
}

TEST_F(Cli, BadUsageShowsWhatIsValid) {
  EXPECT_THAT(complaint({}, 2), HasSubstr("doctor"));
  EXPECT_THAT(complaint({"cache"}, 2), HasSubstr("clear"));
  EXPECT_THAT(complaint({"cache", "purge"}, 2), AllOf(HasSubstr("purge"), HasSubstr("clear")));
  EXPECT_THAT(complaint({"cache", "ls", "clear"}, 2), HasSubstr("clear"));
  EXPECT_EQ(store.files().size(), 1U);
}

TEST_F(Cli, AFailureNamesItsCause) {
  write_file(scratch.path() / "file", "");
  EXPECT_THAT(complaint({"cache", "ls", "--cache-dir", scratch.path() / "file"}, 1),
              HasSubstr("Not a directory"));
}

TEST_F(Cli, TheOptionsPageIsCurrent) {
  EXPECT_THAT(read_file("docs/options.md"), HasSubstr("\n\n" + output({"options"}) + "\n"))
      << "replace the page's table with the output of `./dev run braze options`";
}

TEST_F(Cli, CompilesADumpedGraph) {
  const std::string file = scratch.path() / "1_graph.txt";
  const std::string graph = "%0 = f32[9] input 0 [1]\n%1 = f32[9] erf %0\noutput %1 [1]\n";
  write_file(file, graph);
  EXPECT_EQ(output({"compile", file, "--emit", "graph"}), graph);
  EXPECT_THAT(output({"compile", file, "--emit", "loops"}), HasSubstr("%1 = f32 erf %0"));
  EXPECT_THAT(output({"compile", file, "--isa", "sse4.2"}), HasSubstr("erf("));
}

TEST_F(Cli, SaysWhyAGraphCannotBeRead) {
  const std::string file = scratch.path() / "1_graph.txt";
  EXPECT_THAT(complaint({"compile", file}, 1), HasSubstr("cannot read"));
  write_file(file, "\n%0 = f32[9] erf\n");
  EXPECT_THAT(complaint({"compile", file}, 1), AllOf(HasSubstr(file), HasSubstr("line 2")));
}

}  // namespace
}  // namespace braze::api
