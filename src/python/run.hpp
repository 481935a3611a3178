#pragma once

#include <nanobind/nanobind.h>

namespace opcheck {

/// Adds what python/opcheck/pytorch/live needs for `opcheck run`.
void define_run(nanobind::module_& module);

}  // namespace opcheck
