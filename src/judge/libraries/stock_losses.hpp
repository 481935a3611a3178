#pragma once

// Losses of precision that stock libraries are known to have. stock_losses.json lists them.

#include "judge/diagnosis/diagnosis.hpp"

namespace opcheck {

struct StockLoss {
  enum class Mechanism : unsigned char {
    scattered_sums,  ///< Terms go into the 16-bit result one by one, or a block of positions at a time
    unordered_sums,  ///< The same by atomic additions, in an order that changes
    thread_sums,     ///< Each thread adds its share of the rows in 16 bits
    image_sums,      ///< The sum is stored in 16 bits after each item of the batch
    stored_steps,    ///< Some steps' results are stored in 16 bits
  };

  std::string library;
  std::string type;  ///< Of the device
  std::vector<std::string> operators;
  Mechanism mechanism;
  Index block;
  std::vector<std::string> steps;
  Diagnosis diagnosis;
};

const std::vector<StockLoss>& stock_losses();

/// The loss that reproduces the sampled outputs, with the library in Diagnosis::stock.
std::optional<Diagnosis> stock_loss(const FaultyOutput& faulty);

}  // namespace opcheck
