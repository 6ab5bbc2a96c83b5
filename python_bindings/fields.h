#pragma once

#include "brim/framework/util/fields.h"
#include "convert.h"

namespace brim::python {

/// Moves the values of one type of field between the languages.
struct FieldType {
  std::string annotation;
  std::function<void(void* field, nb::handle value)> set;
  std::function<nb::object(const void* field)> get;
};

/// Throws for a type that fields.cpp does not list, and for an enum that has no spellings under this name.
FieldType type_of(const detail::Field& field);

/// With the field's name in any error.
void set_field(const detail::Field& field, const FieldType& type, nb::handle value);

nb::dict fields_as_dict(const detail::Fields& fields);
/// Sets those that `values` has.
void set_fields(const detail::Fields& fields, const nb::dict& values);

}  // namespace brim::python
