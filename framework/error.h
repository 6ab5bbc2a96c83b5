#pragma once

#include <stdexcept>

namespace brim {

/// The base of everything that Brim throws.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;

  /// The message ends with the module and the source line that it comes from.
  bool has_origin = false;
};

/// An argument has the right type and a wrong value or shape.
struct ValueError : Error {
  using Error::Error;
};

/// An index lies outside its axis.
struct IndexError : ValueError {
  using ValueError::ValueError;
};

/// A graph was given sizes that its trace ruled out.
struct GuardError : ValueError {
  using ValueError::ValueError;
};

/// A valid ONNX model that cannot be converted. The message lists all that is lacking.
struct UnsupportedError : ValueError {
  using ValueError::ValueError;
};

/// An argument has a wrong type or dtype.
struct TypeError : Error {
  using Error::Error;
};

/// A file cannot be read or written, or does not hold what it should.
struct FileError : Error {
  using Error::Error;
};

struct MemoryError : Error {
  using Error::Error;
};

}  // namespace brim
