#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace braze::cache {

/// Who may write what this process will run, besides its user and root.
enum class Trust : std::uint8_t { Private, Group };

/// Why someone else could have changed `path`. Nothing if nobody could, or if it does not exist.
std::optional<std::string> exposure_of(const std::filesystem::path& path, Trust trust);

/// Makes `folder` and its missing parents, closed to all others.
void make_trusted_folder(const std::filesystem::path& folder, Trust trust);

/// The content of a regular file of at most `limit` bytes that nobody else could have written.
std::optional<std::string> read_trusted_file(const std::filesystem::path& path, Trust trust,
                                             std::size_t limit);

/// Replaces `path` in one step, by way of a file named `path` + kPartialSuffix + six characters.
void write_trusted_file(const std::filesystem::path& path, std::string_view content, Trust trust);

inline constexpr std::string_view kPartialSuffix = ".partial-";

/// A number that is kept as a file's length, so that processes can add to it with no lock.
/// Returns the sum, or nothing if there is no such file yet.
std::optional<std::uintmax_t> add_to_tally(const std::filesystem::path& path, std::size_t amount);
/// Does nothing if the file cannot be written.
void set_tally(const std::filesystem::path& path, std::uintmax_t value, Trust trust);

}  // namespace braze::cache
