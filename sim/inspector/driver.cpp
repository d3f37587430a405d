// Feeds frames to the judge, one beat a cycle, and collects what it says.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "Vtop.h"
#include "config.h"
#if VM_TRACE
#include "verilated_fst_c.h"
#endif

namespace {

constexpr uint64_t HALF_PERIOD_PS = 2000;

struct Judge {
    VerilatedContext context;
    Vtop top{&context};
#if VM_TRACE
    VerilatedFstC waves;
#endif

    void cycle() {
        for (int level : {0, 1}) {
            top.clk = level;
            top.eval();
#if VM_TRACE
            waves.dump(context.time());
#endif
            context.timeInc(HALF_PERIOD_PS);
        }
    }
};

}  // namespace

extern "C" {

Judge* judge_open(bool infiniband, [[maybe_unused]] const char* waves) {
    auto* judge = new Judge;
#if VM_TRACE
    judge->context.traceEverOn(true);
    judge->top.trace(&judge->waves, 99);
    judge->waves.open(waves);
#endif
    judge->top.infiniband = infiniband;
    judge->top.valid = 0;
    judge->top.rst = 1;
    judge->cycle();
    judge->top.rst = 0;
    return judge;
}

// `bytes` holds the frames end to end. Returns how many results the RTL gave; at most `count` are stored.
size_t judge_run(Judge* judge, const uint8_t* bytes, const uint32_t* sizes, size_t count, uint8_t* results) {
    Vtop& top = judge->top;
    constexpr size_t BEAT = sizeof top.data, RESULT = sizeof top.result;
    size_t done = 0;
    auto step = [&] {
        judge->cycle();
        if (top.done && done++ < count) std::memcpy(results + (done - 1) * RESULT, top.result.data(), RESULT);
    };

    top.valid = 1;
    for (size_t frame = 0; frame < count; frame++) {
        top.link_packet = top.infiniband && sizes[frame] == LINK_PACKET_BYTES;
        for (size_t left = sizes[frame], size; left; left -= size, bytes += size) {
            size = std::min(left, BEAT);
            std::memcpy(top.data.data(), bytes, size);
            top.keep = ~uint64_t{0} >> (64 - size);
            top.last = size == left;
            step();
        }
    }
    top.valid = 0;
    for (int cycle = 0; cycle < LATENCY; cycle++) step();
    return done;
}

void judge_close(Judge* judge) {
    if (judge) judge->top.final();
    delete judge;
}
}
