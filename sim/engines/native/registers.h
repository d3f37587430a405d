// The AXI4-Lite master. Writes are posted, one a cycle; a read waits until all of them are answered.
#pragma once

#include "common.h"

class RegisterMaster {
  public:
    explicit RegisterMaster(const Pins& top) : pins(top + "s_axil_") {
        for (auto name : {"awvalid", "wvalid", "arvalid", "awprot", "arprot"}) pins(name) = 0;
    }

    void write(uint32_t address, uint32_t value) { writes.push_back({address, value}); }

    void start_read(uint32_t address) {
        read_address = address;
        read_phase = QUEUED;
    }

    bool reading() const { return read_phase != IDLE; }
    uint32_t read_value() const { return r.payload.first; }

    void drive(Context& context) {
        if (!writes.empty()) {
            awaddr = writes.front().first;
            wdata = writes.front().second;
            wstrb = 0xF;
            if (aw_phase == QUEUED && !context.stalls()) aw_phase = OFFERED;
            if (w_phase == QUEUED && !context.stalls()) w_phase = OFFERED;
        } else if (read_phase == QUEUED && !unanswered) {
            araddr = read_address;
            read_phase = OFFERED;
        }
        awvalid = aw_phase == OFFERED;
        wvalid = w_phase == OFFERED;
        arvalid = read_phase == OFFERED;
        bready = !context.stalls();
        rready = !context.stalls();
    }

    void sample(Context& context) {
        if (b.fires(context, bvalid, bready, [&] { return uint8_t(bresp); })) {
            context.require(unanswered, b.name, "answered a write that it had not taken");
            context.require(!b.payload, b.name, "answered with an error");
            unanswered--;
        }
        if (aw_phase == OFFERED && awready) aw_phase = TAKEN;
        if (w_phase == OFFERED && wready) w_phase = TAKEN;
        if (aw_phase == TAKEN && w_phase == TAKEN) {
            context.observe(Event::REGISTER_WRITE, writes.front().first, writes.front().second);
            writes.pop_front();
            aw_phase = w_phase = QUEUED;
            unanswered++;
        }
        if (r.fires(context, rvalid, rready, [&] { return Pair(rdata, rresp); })) {
            context.require(read_phase == TAKEN, r.name, "answered a read that it had not taken");
            context.require(!r.payload.second, r.name, "answered with an error");
            context.observe(Event::REGISTER_READ, read_address, read_value());
            read_phase = IDLE;
        }
        if (read_phase == OFFERED && arready) read_phase = TAKEN;
    }

  private:
    using Pair = std::pair<uint32_t, uint32_t>;
    enum Phase { IDLE, QUEUED, OFFERED, TAKEN };

    Pins pins;
    Pin awaddr = pins("awaddr"), awvalid = pins("awvalid"), awready = pins("awready");
    Pin wdata = pins("wdata"), wstrb = pins("wstrb"), wvalid = pins("wvalid"), wready = pins("wready");
    Pin bresp = pins("bresp"), bvalid = pins("bvalid"), bready = pins("bready");
    Pin araddr = pins("araddr"), arvalid = pins("arvalid"), arready = pins("arready");
    Pin rdata = pins("rdata"), rresp = pins("rresp"), rvalid = pins("rvalid"), rready = pins("rready");
    std::deque<Pair> writes;
    Phase aw_phase = QUEUED, w_phase = QUEUED, read_phase = IDLE;
    uint32_t read_address = 0, unanswered = 0;
    Handshake<uint8_t> b{"s_axil B"};
    Handshake<Pair> r{"s_axil R"};
};
