#pragma once

#include <string_view>

// The device's side of attention. `attention.cpp` writes the constants that these use, and puts them in this order.
namespace brim::detail::cuda {

/// Tiles in shared memory, and their products on the tensor cores.
extern const std::string_view tiles_source;
/// The arguments, and what all three kernels do with a tile of scores.
extern const std::string_view scores_source;

/// Its blocks own queries.
extern const std::string_view forward_source;
/// Its blocks own queries in one launch, and keys in the next. So no two add to one sum, and the bits repeat.
extern const std::string_view backward_source;
/// Joins the results for parts of the keys. It stands alone.
extern const std::string_view joining_source;

}  // namespace brim::detail::cuda
