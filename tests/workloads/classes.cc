// C++ objects of known classes, some kept and some lost. It says "ready" and waits.
#include <memory>
#include <vector>
#include "common.h"

namespace shop {
struct Item {
    virtual ~Item() = default;
};
struct Order : Item {
    long lines[9] = {};
};
template <class T> struct Box : Item {
    T value[40] = {};
};
std::vector<std::unique_ptr<Item>> orders;
} // namespace shop

namespace {
// The same size as an order.
struct Receipt : shop::Item {
    long lines[9] = {};
};
} // namespace

// A list, and a cursor into it.
struct Step {
    Step *next;
    long payload[30];
};
Step *journal, *journal_cursor;

SITE static void fill() {
    for (int i = 0; i < 3000; i++) shop::orders.emplace_back(new shop::Order);
    for (int i = 0; i < 500; i++) shop::orders.emplace_back(new shop::Box<int>);
    for (int i = 0; i < 2000; i++) sink = new Receipt;
    for (int i = 0; i < 1000; i++) {
        journal = new Step{journal, {}};
        if (i == 900) journal_cursor = journal;
    }
    sink = nullptr;
}

int main() {
    fill();
    puts("ready");
    fflush(stdout);
    getchar();
}
