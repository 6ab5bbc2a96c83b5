#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace brim::detail {

/// What `make` gave for this key in an earlier process, or else what it gives now. The files lie under `folder` in
/// $BRIM_CACHE_DIR, $XDG_CACHE_HOME/brim or ~/.cache/brim. One that is damaged or cannot be written only costs time.
/// Past `max_bytes`, the folder loses the files that have gone unused for longest.
std::string cached_on_disk(const std::string& folder, const std::string& key, const std::function<std::string()>& make,
                           uintmax_t max_bytes = uintmax_t{256} << 20U);

}  // namespace brim::detail
