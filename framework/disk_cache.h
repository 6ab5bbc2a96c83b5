#pragma once

#include <functional>
#include <string>

namespace brim::detail {

/// What `make` gave for this key in an earlier process, or else what it gives now. The files lie under `folder` in
/// $BRIM_CACHE_DIR, $XDG_CACHE_HOME/brim or ~/.cache/brim. One that is damaged or cannot be written only costs time.
std::string cached_on_disk(const std::string& folder, const std::string& key, const std::function<std::string()>& make);

}  // namespace brim::detail
