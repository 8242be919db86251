// The rest of the standard library that torch's headers bring. Only a file that fails without gets
// it.
#pragma once

#include <unistd.h>

#include <atomic>
#include <bitset>
#include <cassert>
#include <cctype>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <deque>
#include <forward_list>
#include <iomanip>
#include <list>
#include <mutex>
#include <queue>
#include <set>
#include <shared_mutex>
#include <stack>
#include <thread>
#include <typeindex>
#include <unordered_set>
#include <valarray>
#include <variant>
