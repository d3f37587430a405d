// Compiled with each design, and the only part that knows Verilator.
#include "top.h"

#include <cstring>
#include <memory>
#include <vector>

#include "Vtop.h"
#if VM_TRACE
#include "verilated_fst_c.h"
#endif

struct Family {
    VerilatedContext verilator;
    std::vector<std::unique_ptr<Vtop>> tops;
#if VM_TRACE
    std::unique_ptr<VerilatedFstC> waves;
#endif
};

static Family* open_family() {
    auto family = new Family;
    family->verilator.threads(1);
    family->verilator.traceEverOn(VM_TRACE);
    return family;
}

static void close_family(Family* family) {
    Verilated::threadContextp(&family->verilator);
    for (auto& top : family->tops) top->final();
    delete family;
}

static Vtop* add(Family* family, const char* name, int seed) {
    Verilated::threadContextp(&family->verilator);
    family->verilator.randReset(seed ? 2 : 0);
    family->verilator.randSeed(seed ? seed : 1);
    return family->tops.emplace_back(std::make_unique<Vtop>(&family->verilator, name)).get();
}

static void eval(Vtop* top) { top->eval(); }

static void* pin(Vtop* top, const char* name, size_t* size) {
#define PIN(port) \
    if (!std::strcmp(name, #port)) return *size = sizeof top->port, static_cast<void*>(&top->port);
#include "pins.h"
    return nullptr;
}

static void record(Family* family, const char* path) {
#if VM_TRACE
    family->waves.reset();
    family->waves = std::make_unique<VerilatedFstC>();
    family->verilator.trace(family->waves.get(), 99);
    family->waves->open(path);
#endif
}

static void dump(Family* family, uint64_t time_ps) {
#if VM_TRACE
    family->waves->dump(time_ps);
#endif
}

extern "C" const Design* design() {
    static const Design functions{open_family, close_family, add, eval, pin, record, dump};
    return &functions;
}
