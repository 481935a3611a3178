#pragma once

#include "dumps/foreign_call.hpp"

namespace opcheck::onnx {

/// These bind a node of ONNX's own domain, and one of ONNX Runtime's com.microsoft, into the last of `calls`.
void bind_standard(const ForeignCall& foreign, std::vector<Call>& calls);
void bind_microsoft(const ForeignCall& foreign, std::vector<Call>& calls);

}  // namespace opcheck::onnx
