#pragma once

namespace opcheck::worker {

/// Tells the checker of each library that was loaded since the last time.
void list_new_libraries();

}  // namespace opcheck::worker
