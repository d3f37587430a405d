// What the parts of the harness share. Each part has `drive`, which sets the HCA's inputs for a cycle, and
// `sample`, which reads its settled outputs just before the clock rises.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "Vtop.h"
#include "config.h"

using Bytes = std::vector<uint8_t>;
using BeatData = std::array<uint8_t, BEAT>;

constexpr uint64_t ALL_LANES = ~0ull >> (64 - BEAT);

// Verilator keeps a port of any width as little-endian bytes.
template <class Port> void put(Port& port, const uint8_t* data) { std::memcpy(static_cast<void*>(&port), data, BEAT); }

template <class Port> BeatData get(const Port& port) {
    BeatData data;
    std::memcpy(data.data(), static_cast<const void*>(&port), BEAT);
    return data;
}

struct Violation : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// Filled in by Python, in this order.
struct Settings {
    uint64_t seed, read_latency, write_latency, reads_outstanding;
    uint64_t stall;  // A chance, out of 2^32.
    uint64_t reorder, random_start;
    uint64_t cycle_ticks, byte_ticks;  // Wire time is in ticks, so that neither is ever rounded.
    uint64_t cycle_ps;
};

// What one node's parts know of the simulation, and their way back to Python.
struct Context {
    const Settings& settings;
    const uint64_t& cycle;
    Bytes& log;
    bool& wake;
    uint32_t node;
    bool observed;
    std::mt19937_64 random;

    bool stalls() { return settings.stall && random() >> 32 < settings.stall; }

    void report(Event kind, uint64_t number, uint32_t flags, const void* data = nullptr, size_t size = 0) {
        struct {
            uint32_t kind, node;
            uint64_t cycle, number;
            uint32_t flags, size;
        } head{uint32_t(kind), node, cycle, number, flags, uint32_t(size)};
        append(&head, sizeof head);
        append(data, size);
    }

    void observe(Event kind, uint64_t number, uint32_t flags, const void* data = nullptr, size_t size = 0) {
        if (observed) report(kind, number, flags, data, size);
    }

    void require(bool rule, const char* channel, const char* breach) const {
        if (!rule)
            throw Violation("RTL node " + std::to_string(node) + ", cycle " + std::to_string(cycle) + ": " + channel +
                            " " + breach);
    }

  private:
    void append(const void* data, size_t size) {
        auto bytes = static_cast<const uint8_t*>(data);
        log.insert(log.end(), bytes, bytes + size);
    }
};

// A channel that the HCA drives. Once valid, it must keep its payload until that is taken.
template <class Payload> class Handshake {
  public:
    explicit Handshake(const char* name) : name(name) {}

    template <class Read> bool fires(const Context& context, bool valid, bool ready, Read read) {
        context.require(valid || !waiting, name, "dropped valid before ready");
        if (!valid) return false;
        Payload now = read();
        context.require(!waiting || now == payload, name, "changed its payload before ready");
        payload = now;
        waiting = !ready;
        return ready;
    }

    const char* const name;
    Payload payload{};

  private:
    bool waiting = false;
};

// A beat of write data or of a frame.
struct Beat {
    BeatData data;
    uint64_t lanes;
    bool last, bad;

    bool operator==(const Beat& other) const {
        if (lanes != other.lanes || last != other.last || bad != other.bad) return false;
        for (unsigned lane = 0; lane < BEAT; lane++)
            if (lanes >> lane & 1 && data[lane] != other.data[lane]) return false;
        return true;
    }
};
