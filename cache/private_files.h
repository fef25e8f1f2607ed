#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace braze {

/// Why someone else could have changed `path`. Nothing if only this user or root could have, or if
/// it does not exist.
std::optional<std::string> exposure_of(const std::filesystem::path& path);

/// Makes `folder` and its missing parents, open to this user alone.
void make_private_folder(const std::filesystem::path& folder);

/// The content of a regular file that nobody else could have written, or else nothing.
std::optional<std::string> read_private_file(const std::filesystem::path& path);

/// Replaces `path` in one step, by way of a file named `path` + kPartialSuffix + six characters.
void write_private_file(const std::filesystem::path& path, std::string_view content);

inline constexpr std::string_view kPartialSuffix = ".partial-";

}  // namespace braze
