// What the parts of the harness share. Each part has `drive`, which sets a chip's inputs for a cycle, and
// `sample`, which reads its settled outputs just before the clock rises.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <random>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "config.h"
#include "top.h"

using Bytes = std::vector<uint8_t>;
using BeatData = std::array<uint8_t, BEAT>;

using Lanes = std::conditional_t<(BEAT > 64), unsigned __int128, uint64_t>;  // A bit for each byte of a beat.
constexpr Lanes ALL_LANES = ~Lanes{} >> (8 * sizeof(Lanes) - BEAT);

struct Violation : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// One port of a design. Up to 64 bits it reads and is set like a number.
class Pin {
  public:
    Pin() = default;  // A port that is not there reads as 0.
    Pin(void* place, size_t size) : place(place), size(size) {}
    Pin(const Pin&) = default;

    operator uint64_t() const {
        switch (size) {
        case 0: return 0;
        case 1: return *static_cast<uint8_t*>(place);
        case 2: return *static_cast<uint16_t*>(place);
        case 4: return *static_cast<uint32_t*>(place);
        default: return *static_cast<uint64_t*>(place);
        }
    }

    void operator=(uint64_t value) {
        if (size == 1) *static_cast<uint8_t*>(place) = value;
        else if (size) std::memcpy(place, &value, size);
    }

    void put(const uint8_t* beat) { std::memcpy(place, beat, BEAT); }

    void put_lanes(Lanes lanes) { std::memcpy(place, &lanes, BEAT / 8); }

    Lanes lanes() const {
        Lanes lanes = 0;
        std::memcpy(&lanes, place, BEAT / 8);
        return lanes;
    }

    BeatData get() const {
        BeatData beat;
        std::memcpy(beat.data(), place, BEAT);
        return beat;
    }

    void* const place = nullptr;
    const size_t size = 0;
};

// Finds the ports whose names start with `prefix`.
struct Pins {
    const Design* design;
    Vtop* top;
    std::string prefix;

    Pins operator+(const std::string& more) const { return {design, top, prefix + more}; }

    Pin operator()(const std::string& name, bool built = true) const {
        if (!built) return {};
        size_t size;
        void* place = design->pin(top, (prefix + name).c_str(), &size);
        if (!place) throw Violation("the design has no port " + prefix + name);
        return {place, size};
    }
};

// Filled in by Python, in this order.
struct Settings {
    uint64_t seed, read_latency, write_latency, reads_outstanding;
    uint64_t stall;  // A chance, out of 2^32.
    uint64_t reorder, random_start;
    uint64_t cycle_ticks, byte_ticks;  // Wire time is in ticks, so that neither is rounded at the build's rate.
    uint64_t cycle_ps;
};

// What one chip's parts know of the simulation, and their way back to Python.
struct Context {
    const Settings& settings;
    const uint64_t& cycle;
    Bytes& log;
    bool& wake;
    uint32_t chip;
    std::string name;
    bool observed;
    std::mt19937_64 random;

    bool happens(uint64_t chance) { return chance && random() >> 32 < chance; }  // Out of 2^32.
    bool stalls() { return happens(settings.stall); }

    void report(Event kind, uint64_t number, uint32_t flags, const void* data = nullptr, size_t size = 0,
                uint32_t port = 0, uint32_t tag = 0) {
        struct {
            uint64_t cycle, number;
            uint32_t kind, chip, flags, size, port, tag;
        } head{cycle, number, uint32_t(kind), chip, flags, uint32_t(size), port, tag};
        append(&head, sizeof head);
        append(data, size);
    }

    template <class... Details> void observe(Details... details) {
        if (observed) report(details...);
    }

    void require(bool rule, const std::string& channel, const char* breach) const {
        if (!rule) throw Violation("RTL " + name + ", cycle " + std::to_string(cycle) + ": " + channel + " " + breach);
    }

  private:
    void append(const void* data, size_t size) {
        auto bytes = static_cast<const uint8_t*>(data);
        log.insert(log.end(), bytes, bytes + size);
    }
};

// A channel that the chip drives. Once valid, it must keep its payload until that is taken.
template <class Payload> class Handshake {
  public:
    explicit Handshake(std::string name) : name(std::move(name)) {}

    template <class Read> bool fires(const Context& context, bool valid, bool ready, Read read) {
        context.require(valid || !waiting, name, "dropped valid before ready");
        if (!valid) return false;
        Payload now = read();
        context.require(!waiting || now == payload, name, "changed its payload before ready");
        payload = now;
        waiting = !ready;
        return ready;
    }

    void forget() { waiting = false; }

    const std::string name;
    Payload payload{};

  private:
    bool waiting = false;
};

// A beat of write data or of a frame.
struct Beat {
    BeatData data;
    Lanes lanes;
    bool last, bad;
    bool link_packet = false;
    uint8_t tag = 0;  // tdest or tid

    size_t size() const { return __builtin_popcountll(lanes) + __builtin_popcountll(lanes >> 63 >> 1); }

    bool operator==(const Beat& other) const {
        if (lanes != other.lanes || last != other.last || bad != other.bad) return false;
        if (link_packet != other.link_packet || tag != other.tag) return false;
        for (unsigned lane = 0; lane < BEAT; lane++)
            if (lanes >> lane & 1 && data[lane] != other.data[lane]) return false;
        return true;
    }
};
