#pragma once

#include "analysis/show/inspection.hpp"
#include "report/document.hpp"

namespace opcheck {

/// What the index says of each call. The document refers to the calls, which must have their traces.
Document calls_document(const std::string& input, std::vector<const Call*> calls,
                        std::vector<std::string> notes);

/// One call's arguments, and a summary of each of its tensors.
Document call_document(const Call& call);

/// `values` is absent where only statistics were saved. `remark` is a sentence for the end.
Document tensor_document(const std::string& title, const Inspection& inspection,
                         const std::optional<Tensor>& values, const std::string& remark);

OrderedJson summary_json(const Summary& summary);

/// A figure to six digits, a count, or nothing.
std::string figure_text(std::optional<double> figure);
std::string count_text(std::optional<Index> count, bool present = false);

}  // namespace opcheck
