#pragma once

#include <vector>

#include "brim/framework/io/json.h"
#include "brim/graph/dataflow.h"

namespace brim::detail {

/// Every attribute by name. A Dim that `dims` lists is written as `{"value": id}`. With no `write_body`,
/// a body is null.
Json attributes_to_json(const Op& op, const std::vector<DimSource>& dims = {},
                        const std::function<Json(const Dataflow&)>& write_body = {});

/// A node with its `op` and `dims`, in which each computed Dim is `any_size`. A missing attribute takes its default.
Node node_from_attributes(std::string_view op, const Json& attributes,
                          const std::function<Subgraph(const Json&)>& read_body = {});

}  // namespace brim::detail
