#pragma once

#include "dumps/native/foreign.hpp"

namespace opcheck::onnx {

/// A node of ONNX's own domain, and one of ONNX Runtime's com.microsoft.
std::vector<Call> bind_standard(const native::ForeignCall& foreign, const Call& blank, const Operator*& op);
std::vector<Call> bind_microsoft(const native::ForeignCall& foreign, const Call& blank, const Operator*& op);

}  // namespace opcheck::onnx
