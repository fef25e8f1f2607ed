#include "codegen_gpu/emit/kernel_writer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <limits>
#include <set>

#include "codegen/expression_printer.h"

namespace braze::codegen_gpu {
namespace {

using Kind = KernelArgument::Kind;

/// A kernel may have 4 KiB of arguments, and HIP adds 256 bytes of its own.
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

void KernelWriter::add_parameter(std::string_view type, std::string_view name,
                                 KernelArgument argument) {
  declarations_.push_back(fmt::format("{} {}", type, name));
  if (argument.kind == Kind::Buffer || argument.kind == Kind::Scratch)
    preamble_ += fmt::format("  {0} = aligned({0});\n", name);
  arguments_.push_back(std::move(argument));
}

void KernelWriter::add_pass_numbers(std::initializer_list<std::string_view> names) {
  int position = 0;
  for (const std::string_view name : names)
    add_parameter("i64", name, {.kind = Kind::OfPass, .number = position++});
}

void KernelWriter::add_tensor(const std::string& name, const TensorRef& tensor,
                              std::string_view type) {
  add_parameter(
      fmt::format("{}* __restrict__", type.empty() ? storage_type(tensor.type.dtype) : type), name,
      {Kind::Buffer, tensor.buffer, tensor.offset * byte_size(tensor.type.dtype)});
}

void KernelWriter::add_accesses(const DetachedKernel& detached) {
  const std::vector<const Instr*> accesses = accesses_of(detached.kernel);
  for (BufferId k = 0; k < std::ssize(detached.buffers); ++k) {
    const Buffer& buffer = detached.buffers[k];
    if (buffer.kind == Buffer::Kind::Local) continue;
    const auto uses = [&](const Instr* access) { return access->buffer == k; };
    const auto writes = [&](const Instr* access) { return uses(access) && access->writes(); };
    const bool is_written = std::ranges::any_of(accesses, writes);
    // With __restrict__, an access could move past the barrier that orders it after another
    // thread's.
    const bool is_exchanged = is_written && std::ranges::count_if(accesses, uses) > 1;
    add_parameter(fmt::format("{}{}*{}", is_written ? "" : "const ",
                              storage_type(buffer.type.dtype), is_exchanged ? "" : " __restrict__"),
                  fmt::format("b{}", k), {Kind::Buffer, detached.buffer_ids[k]});
  }
  for (std::size_t k = 0; k < detached.fault_ids.size(); ++k)
    add_parameter("i64", fmt::format("fault{}", k), {.number = detached.fault_ids[k] + 1});
  if (!detached.fault_ids.empty()) add_parameter("volatile i32*", "status", {Kind::Status});
}

void KernelWriter::for_each_block(const std::optional<Expr>& blocks, const Contents& contents) {
  if (blocks && provably_le(*blocks, kMostBlocks)) {
    line("const i64 block = blockIdx.x;");
    return contents();
  }
  add_parameter("i64", "blocks", {Kind::Blocks});
  block("for (i64 block = blockIdx.x; block < blocks; block += gridDim.x)", [&] {
    contents();
    // The next round uses the same LDS.
    line("if (block + gridDim.x < blocks) __syncthreads();");
  });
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
    add_parameter("i64", fmt::format("s{}", id), {.number = Expr::symbol(id, std::nullopt)});
  }
  if (arguments_.size() > kMostArguments) {
    fail(ErrorKind::Unsupported, "a kernel would have {} arguments, and a GPU allows {}",
         arguments_.size(), kMostArguments);
  }
  return {fmt::format("({}) {{\n{}{}}}\n", fmt::join(declarations_, ", "), preamble_, text()),
          threads_, std::move(arguments_)};
}

}  // namespace braze::codegen_gpu
