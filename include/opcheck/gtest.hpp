#pragma once

// For a kernel's own GoogleTest: EXPECT_TRUE(opcheck::passes(opcheck::check("gelu", {x}, {y})));

#include <gtest/gtest.h>

#include "opcheck/arrays.hpp"
#include "opcheck/describe.hpp"

namespace opcheck {

enum class Warnings : unsigned char { fail, pass };

/// A skip does not pass, since nothing was checked.
inline ::testing::AssertionResult passes(const Result& result, Warnings warnings = Warnings::fail) {
  const bool passed =
      result.verdict == Verdict::pass || (result.verdict == Verdict::warn && warnings == Warnings::pass);
  return ::testing::AssertionResult(passed) << "\n" << describe(result);
}

/// As the program's exit status: calls may be skipped if the work that they hold does not matter.
inline ::testing::AssertionResult passes(const Report& report, Warnings warnings = Warnings::fail) {
  return ::testing::AssertionResult(report.exit_status(warnings == Warnings::fail) == 0) << "\n"
                                                                                         << describe(report);
}

}  // namespace opcheck
