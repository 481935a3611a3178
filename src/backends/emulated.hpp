#pragma once

#include <memory>

#include "backends/backend.hpp"
#include "base/thread_pool.hpp"

namespace opcheck {

constexpr std::string_view kEmulate = "emulate:";

/// Computes products and convolutions with the exact model of a device. `device` is a value of --device.
std::unique_ptr<Backend> emulated_backend(const std::string& device, ThreadPool& pool);

}  // namespace opcheck
