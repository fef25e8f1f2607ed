#include "codegen_gpu/kernel_writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <limits>
#include <set>

#include "lowering/expression_printer.h"

namespace braze {
namespace {

using Kind = KernelArgument::Kind;

/// HIP allows 4 KiB of arguments, and adds 256 bytes of its own.
constexpr std::size_t kMostArguments = 480;

/// The K of each word sK.
std::set<int> symbols_in(std::string_view text) {
  std::set<int> symbols;
  for (std::size_t at = text.find('s', 1); at != std::string_view::npos;
       at = text.find('s', at + 1)) {
    const auto before = static_cast<unsigned char>(text[at - 1]);
    int id = 0;
    if (std::isalnum(before) == 0 && before != '_' &&
        std::from_chars(&text[at] + 1, text.data() + text.size(), id).ec == std::errc()) {
      symbols.insert(id);
    }
  }
  return symbols;
}

}  // namespace

Expr combinations(std::span<const Counter> counters) {
  Expr count = 1;
  for (const Counter& counter : counters) count *= ceil_div(counter.extent, counter.lanes);
  return count;
}

void KernelWriter::add_parameter(std::string declaration, KernelArgument argument) {
  declarations_.push_back(std::move(declaration));
  arguments_.push_back(std::move(argument));
}

void KernelWriter::add_tensor(const std::string& name, const TensorRef& tensor,
                              std::string_view type) {
  add_parameter(fmt::format("{}* __restrict__ {}",
                            type.empty() ? storage_type(tensor.type.dtype) : type, name),
                {Kind::Buffer, tensor.buffer, tensor.offset * byte_size(tensor.type.dtype)});
}

std::string KernelWriter::add_accesses(const DetachedKernel& detached, const Program& program) {
  const std::vector<const Instr*> accesses = accesses_of(detached.kernel);
  bool changes_input = false;
  for (BufferId k = 0; k < std::ssize(detached.buffers); ++k) {
    const Buffer& buffer = detached.buffers[k];
    if (buffer.kind == Buffer::Kind::Local) continue;
    const auto uses = [&](const Instr* access) { return access->buffer == k; };
    const auto writes = [&](const Instr* access) { return uses(access) && access->writes(); };
    const bool is_written = std::ranges::any_of(accesses, writes);
    changes_input |= is_written && buffer.kind == Buffer::Kind::Input;
    // With __restrict__, an access could move past the barrier that orders it after another
    // thread's.
    const bool is_exchanged = is_written && std::ranges::count_if(accesses, uses) > 1;
    add_parameter(fmt::format("{}* {}b{}", storage_type(buffer.type.dtype),
                              is_exchanged ? "" : "__restrict__ ", k),
                  {Kind::Buffer, detached.buffer_ids[k]});
  }
  for (std::size_t k = 0; k < detached.fault_ids.size(); ++k) {
    add_parameter(fmt::format("i64 fault{}", k), {.number = detached.fault_ids[k] + 1});
  }
  const bool is_guarded = changes_input && !program.faults.empty();
  if (is_guarded || !detached.fault_ids.empty())
    add_parameter("volatile i32* status", {Kind::Status});
  return is_guarded ? "*status == 0" : "true";
}

void KernelWriter::for_each_block(const Expr& blocks, bool has_own_limit,
                                  const Contents& contents) {
  if (!has_own_limit && provably_le(blocks, kMostBlocks)) {
    line("const i64 block = blockIdx.x;");
    contents();
  } else {
    block(fmt::format("for (i64 block = blockIdx.x; block < {}; block += gridDim.x)",
                      to_string(blocks)),
          contents);
  }
}

void KernelWriter::decode(std::span<const Counter> counters, std::string_view index) {
  if (counters.empty()) return;
  const bool is_narrow =
      provably_le(combinations(counters), std::numeric_limits<std::int32_t>::max());
  const std::string_view type = is_narrow ? "u32" : "u64";
  const std::string rest = "rest_" + counters[0].name;
  line("{} {} = {};", type, rest, index);
  for (std::size_t k = counters.size() - 1; k > 0; --k) {
    const std::string count = to_string(combinations(counters.subspan(k, 1)));
    line("const i64 {} = i64({} % {}({})) * {};", counters[k].name, rest, type, count,
         counters[k].lanes);
    line("{} /= {}({});", rest, type, count);
  }
  line("const i64 {} = i64({}) * {};", counters[0].name, rest, counters[0].lanes);
}

void KernelWriter::with_lanes(int lanes, bool is_ragged, std::string_view count,
                              const Contents& contents) {
  block(fmt::format("with_lanes<{}, {}>({}, [&](auto active)", lanes, is_ragged, count), contents,
        ");");
}

GpuKernel KernelWriter::finish() && {
  for (const int id : symbols_in(text())) {
    add_parameter(fmt::format("i64 s{}", id), {.number = Expr::symbol(id, std::nullopt)});
  }
  if (arguments_.size() > kMostArguments) {
    fail(ErrorKind::Unsupported, "a kernel would have {} arguments, and HIP allows {}",
         arguments_.size(), kMostArguments);
  }
  return {fmt::format("({}) {{\n{}}}\n", fmt::join(declarations_, ", "), text()), threads_,
          std::move(arguments_)};
}

}  // namespace braze
