#pragma once

// The records that the ranks of a PyTorch capture have of their collectives.

#include <map>

#include "base/name_table.hpp"
#include "dumps/native/record.hpp"

namespace opcheck::native {

/// A call's place among those of its process group: the member "group" of its record.
struct GroupCall {
  explicit GroupCall(const Json& record);

  /// The same for all the calls that take part in one collective, or in one message.
  [[nodiscard]] std::string key() const;

  std::string name;
  Shape ranks;          ///< Those of the whole job, in the group's order
  Index position;       ///< Of this call's rank among them
  Index number;         ///< Counts the group's collectives, or the messages of one channel
  std::string channel;  ///< For a message: its sender, receiver and tag
  Json start;           ///< How many calls the group had made before the capture saw one, if that is known
};

/// One rank's side of a collective.
struct RankRecord {
  int rank;
  Json record;
  TensorReader read_tensor;
};

class OtherRanks {
 public:
  /// `folder` has a folder such as "rank3" for each rank. It is empty if the dump is that of one rank alone.
  explicit OtherRanks(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// The record of the rank at `position` in the call's group. There is nothing to check if it has none.
  RankRecord partner(const GroupCall& call, Index position);

 private:
  struct Lines {
    std::filesystem::path folder;
    memory::NameTable<std::string_view> by_key;
  };

  const Lines& lines_of(int rank);

  std::filesystem::path folder_;
  std::map<int, Lines> by_rank_;
};

}  // namespace opcheck::native
