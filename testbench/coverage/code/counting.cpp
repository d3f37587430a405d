// The harness's top.cpp, which here also notes the coverage counters that each instance has raised.
#define design plain_design
#include "top.inc"
#undef design

#include "Vtop___024root.h"
#include "points.h"

constexpr size_t COUNTERS = sizeof(Vtop___024root::__Vcoverage) / sizeof(uint32_t);
static uint8_t raised[COUNTERS];

// Noise at power-up would take branches and toggle bits that no case has reached.
static Vtop* add_without_noise(Family* family, const char* name, int) { return add(family, name, 0); }

static void close_and_note(Family* family) {
    for (auto& top : family->tops)
        for (size_t index = 0; index < COUNTERS; index++) raised[index] |= top->rootp->__Vcoverage[index] != 0;
    close_family(family);
}

extern "C" {

const Design* design() {
    static Design functions = *plain_design();
    functions.add = add_without_noise;
    functions.close = close_and_note;
    return &functions;
}

const char* coverage_points() { return POINTS; }
size_t coverage_counters() { return COUNTERS; }
uint8_t* coverage_raised() { return raised; }
}
