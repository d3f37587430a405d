// An HCA, a switch and a streamer, each with all that surrounds it.
#pragma once

#include <memory>
#include <optional>

#include "dma.h"
#include "link.h"
#include "registers.h"
#include "source.h"

constexpr int RESET_CYCLES = 4;

class Chip {
  public:
    Context context;
    const Pins pins;
    std::optional<RegisterMaster> registers;
    std::deque<Phy> phys;
    bool irq = false;

    Chip(Context given, const Pins& pins, bool interrupts)
        : context(given), pins(pins), irq_pin(pins("irq", interrupts)) {}
    virtual ~Chip() = default;

    void reset() {
        rst = 1;
        for (int cycle = 0; cycle < RESET_CYCLES; cycle++) {
            clock(0);
            clock(1);
        }
        rst = 0;
    }

    // Holds `rst` through the next cycles of the simulation. The other ends of the buses forget all too.
    void restart(uint64_t cycles) {
        resetting = cycles;
        if (registers) registers.emplace(pins);
        restart_host();
        for (Phy& phy : phys) phy.restart();
    }

    void clock(bool level) {
        clk = level;
        pins.design->eval(pins.top);
    }

    void drive() {
        rst = resetting > 0;
        if (registers) registers->drive(context);
        drive_host();
        for (Phy& phy : phys) phy.drive();
    }

    void sample() {
        if (resetting) {
            for (Phy& phy : phys) phy.receiver.miss();
            resetting--;
            return;
        }
        if (registers) registers->sample(context);
        for (Phy& phy : phys) phy.receiver.sample();
        sample_host();
        for (Phy& phy : phys) phy.sample_output();
        context.wake |= irq_pin && !irq;
        irq = irq_pin;
    }

    Pin irq_pin;
    uint64_t resetting = 0;

  private:
    virtual void restart_host() {}
    virtual void drive_host() {}
    virtual void sample_host() {}

    Pin clk = pins("clk"), rst = pins("rst");
};

class Hca : public Chip {
  public:
    Memory memory;

    Hca(Context given, const Pins& pins) : Chip(given, pins, true) {
        registers.emplace(pins);
        phys.emplace_back(pins, "", context, Role::HCA, 0);
    }

  private:
    void restart_host() override {
        reads.emplace(pins);
        writes.emplace(pins);
    }

    void drive_host() override {
        reads->drive(context);
        writes->drive(context, memory);
    }

    void sample_host() override {
        writes->sample(context, memory);
        reads->sample(context, memory);
        if (context.observed) sample_trace();
    }

    void sample_trace() {
        auto words = static_cast<const uint32_t*>(trace.place);
        for (unsigned bit : TRACE_VALID_BITS)
            if (words[bit / 32] >> bit % 32 & 1) return context.report(Event::TRACE, 0, 0, words, trace.size);
    }

    std::optional<ReadSlave> reads{std::in_place, pins};
    std::optional<WriteSlave> writes{std::in_place, pins};
    Pin trace = pins("trace_events");
};

class Switch : public Chip {
  public:
    Switch(Context given, const Pins& pins, uint32_t ports) : Chip(given, pins, INFINIBAND) {
        registers.emplace(pins);
        for (uint32_t port = 0; port <= ports; port++)
            phys.emplace_back(pins, std::to_string(port), context, port ? Role::SWITCH : Role::MANAGEMENT, port);
    }
};

class Streamer : public Chip {
  public:
    FrameSource source{pins};

    Streamer(Context given, const Pins& pins) : Chip(given, pins, false) {
        phys.emplace_back(pins, "", context, Role::HCA, 0);
    }

  private:
    void drive_host() override { source.drive(context); }
    void sample_host() override { source.sample(); }
};
