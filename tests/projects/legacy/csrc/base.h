#pragma once

constexpr int kBase = 40;
