#pragma once

namespace stored {
constexpr int kLimit = 7;
}
