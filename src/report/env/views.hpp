#pragma once

#include "analysis/env/environment.hpp"
#include "report/document.hpp"

namespace opcheck {

/// `first` and `second` name the dumps. An Error if nothing could be compared.
Document environment_document(const EnvironmentComparison& comparison, const std::string& first,
                              const std::string& second);

}  // namespace opcheck
