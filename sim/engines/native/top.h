// What the harness needs from a library that holds one Verilated design. A family is all its instances in one
// simulation.
#pragma once

#include <cstddef>
#include <cstdint>

struct Family;
class Vtop;

struct Design {
    Family* (*open)();
    void (*close)(Family*);
    // What reset leaves alone starts as noise from `seed`, or as zeros if that is 0.
    Vtop* (*add)(Family*, const char* name, int seed);
    void (*eval)(Vtop*);
    // Where a port's value is kept, as `size` little-endian bytes. Null if there is no such port.
    void* (*pin)(Vtop*, const char* name, size_t* size);
    // Starts a file of waves with every instance so far, and ends the one before it.
    void (*record)(Family*, const char* path);
    void (*dump)(Family*, uint64_t time_ps);
};
