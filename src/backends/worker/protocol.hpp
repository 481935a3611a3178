#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "backends/backend.hpp"

/// What passes between the checker and a worker. This is version 1, and is internal: opcheck starts only its
/// own workers. Descriptor 3 is a socket with one JSON object on each line, and the worker exits when it
/// closes. Descriptor 4 is the shared memory, which only grows. To descriptor 5, a pipe, the worker writes
/// the path of each file that it loads, reads or looks for, ended by a zero byte, before its next line.
///
/// - The first line: status "ready", with protocol, version, operators and strided; or "unavailable", with
///   message.
/// - A request: id, op, parameters (their names in order), inputs, attributes, outputs, spare and size.
/// - A reply: id, and status "done", with outputs and implementation; "declined", with message; or "failed",
///   with message and restart.
///
/// A tensor has the members of Placement. An attribute has kind (none, bool, int, real, text, ints or reals),
/// value and default; NaN and the infinities are strings. A reply's outputs lie in the request's buffers, or
/// between spare and size, and are copied before they are read.
namespace opcheck::worker {

/// Where a tensor lies in the shared memory.
struct Placement {
  DType dtype = DType::fp32;
  Shape shape;
  Shape strides;     ///< In elements, none negative
  Index offset = 0;  ///< In bytes

  /// From its first element to the end of its last.
  [[nodiscard]] Index bytes() const;
};

/// The shared memory during one call.
struct Layout {
  std::map<std::string, Placement> inputs;
  std::vector<Placement> outputs;  ///< Buffers that a kernel may fill
  Index spare = 0;                 ///< From here to the end is room for results that it allocates itself
  Index size = 0;
};

std::string request_line(Index id, const Replay& replay, const Layout& layout);

struct Reply {
  enum class Status : unsigned char { ready, unavailable, done, declined, failed };

  Status status = Status::failed;
  std::string message;  ///< Unless ready or done

  // When ready
  std::string version;
  std::vector<std::string> operators;
  bool strided = false;  ///< It takes inputs that are not row-major

  // After a call
  Index id = 0;
  std::vector<Placement> outputs;  ///< Each row-major, and within `memory_size`
  std::string implementation;
  bool restart = false;
};

/// Reads any bytes at all. An Error unless they are one well-formed reply. Its text is short and printable.
Reply parse_reply(std::string_view bytes, Index memory_size);

/// What a worker calls the kernel of an operator.
std::string kernel_name(const Operator& op);

}  // namespace opcheck::worker
