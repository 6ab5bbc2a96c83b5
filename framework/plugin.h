#pragma once

#include <string>

namespace brim {

/// Adds the operators of a shared library that was written with <brim/extend.h>: all of them, or with an error none.
/// Its code runs in this process, and it stays loaded. To load it again does nothing.
void load_plugin(const std::string& path);

namespace detail {
/// Differs between two copies of Brim in one process.
const void* library_identity();
}  // namespace detail

}  // namespace brim
