// The AXI4-Lite master. Writes are posted, one a cycle; a read waits until all of them are answered.
#pragma once

#include "common.h"

class RegisterMaster {
  public:
    void write(uint32_t address, uint32_t value) { writes.push_back({address, value}); }

    void start_read(uint32_t address) {
        read_address = address;
        read_phase = QUEUED;
    }

    bool reading() const { return read_phase != IDLE; }
    uint32_t read_value() const { return r.payload.first; }

    void drive(Vtop& top, Context& context) {
        if (!writes.empty()) {
            top.s_axil_awaddr = writes.front().first;
            top.s_axil_wdata = writes.front().second;
            top.s_axil_wstrb = 0xF;
            if (aw_phase == QUEUED && !context.stalls()) aw_phase = OFFERED;
            if (w_phase == QUEUED && !context.stalls()) w_phase = OFFERED;
        } else if (read_phase == QUEUED && !unanswered) {
            top.s_axil_araddr = read_address;
            read_phase = OFFERED;
        }
        top.s_axil_awvalid = aw_phase == OFFERED;
        top.s_axil_wvalid = w_phase == OFFERED;
        top.s_axil_arvalid = read_phase == OFFERED;
        top.s_axil_bready = !context.stalls();
        top.s_axil_rready = !context.stalls();
    }

    void sample(const Vtop& top, Context& context) {
        if (b.fires(context, top.s_axil_bvalid, top.s_axil_bready, [&] { return top.s_axil_bresp; })) {
            context.require(unanswered, b.name, "answered a write that it had not taken");
            context.require(!b.payload, b.name, "answered with an error");
            unanswered--;
        }
        if (aw_phase == OFFERED && top.s_axil_awready) aw_phase = TAKEN;
        if (w_phase == OFFERED && top.s_axil_wready) w_phase = TAKEN;
        if (aw_phase == TAKEN && w_phase == TAKEN) {
            context.observe(Event::REGISTER_WRITE, writes.front().first, writes.front().second);
            writes.pop_front();
            aw_phase = w_phase = QUEUED;
            unanswered++;
        }
        if (r.fires(context, top.s_axil_rvalid, top.s_axil_rready, [&] { return Pair(top.s_axil_rdata, top.s_axil_rresp); })) {
            context.require(read_phase == TAKEN, r.name, "answered a read that it had not taken");
            context.require(!r.payload.second, r.name, "answered with an error");
            context.observe(Event::REGISTER_READ, read_address, read_value());
            read_phase = IDLE;
        }
        if (read_phase == OFFERED && top.s_axil_arready) read_phase = TAKEN;
    }

  private:
    using Pair = std::pair<uint32_t, uint32_t>;
    enum Phase { IDLE, QUEUED, OFFERED, TAKEN };

    std::deque<Pair> writes;
    Phase aw_phase = QUEUED, w_phase = QUEUED, read_phase = IDLE;
    uint32_t read_address = 0, unanswered = 0;
    Handshake<uint8_t> b{"s_axil B"};
    Handshake<Pair> r{"s_axil R"};
};
