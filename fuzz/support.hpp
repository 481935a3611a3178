#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.hpp"
#include "dumps/call.hpp"
#include "runner/check_call.hpp"
#include "temporary_folder.hpp"

namespace opcheck::fuzz {

/// Larger tensors would slow a fuzzer, and reach no other code.
constexpr Index kMostElements = 4096;

/// Throws a finding unless `holds`.
void require(bool holds, std::string_view what);

/// Runs `work`, which may throw opcheck's own errors. Its size limits are low, so that it is quick.
void allowing_refusal(const std::function<void()>& work);

/// A finding if `message` is that of an exception which opcheck caught, but did not expect.
void require_no_fault(std::string_view message);
bool tells_of_a_fault(std::string_view text);

/// Reads the elements at the ends of every axis, which are the first to lie outside the storage.
void touch(const Tensor& tensor);

/// From "dtype", "shape", and optionally "values" to repeat and "strides". Nothing unless it is small.
std::optional<Tensor> described_tensor(const Json& description);

/// For one thread.
Procedure procedure_with(const Backend* backend);

/// Does with a dump what the commands do: reads it, loads its tensors, and checks its first calls.
void exercise_dump(const std::filesystem::path& path);

/// A folder for one run.
class Scratch : public TemporaryFolder {
 public:
  /// Does nothing unless `name` is plain, and stays inside.
  void write(std::string_view name, std::string_view bytes) const;
};

}  // namespace opcheck::fuzz
