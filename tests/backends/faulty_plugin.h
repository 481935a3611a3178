#pragma once

enum Fault {
  kSound,
  kCrash,
  kCrashWithChild,
  kExit,
  kHang,
  kHangWithChild,
  kOverrun,
  kUnderrun,
  kUnwritten,
  kChangeInput,
  kWriteAfterInput,
  kLastBitVaries,
  kWrongEveryThird,
  kChatter,
  kBabble,
  kShrinkMemory,
  kPoisonDevice,
};
