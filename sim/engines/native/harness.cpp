// Any number of HCAs on one clock, and the functions that Python calls.
#include <memory>

#include "dma.h"
#include "link.h"
#include "registers.h"
#if VM_TRACE
#include "verilated_fst_c.h"
#endif

constexpr int RESET_CYCLES = 4;
constexpr uint64_t READ_PATIENCE = 1'000'000;

struct Node {
    Context context;
    Vtop top;
    Memory memory;
    RegisterMaster registers;
    ReadSlave reads;
    WriteSlave writes;
    Receiver receiver;
    Transmitter transmitter;
    bool irq = false;

    Node(Context given, VerilatedContext* verilator, const char* name) : context(given), top(verilator, name) {
        top.s_axil_awvalid = top.s_axil_wvalid = top.s_axil_arvalid = top.s_axil_awprot = top.s_axil_arprot = 0;
        top.m_axi_rvalid = top.m_axi_bvalid = top.s_axis_rx_tvalid = 0;
        top.rst = 1;
        for (int cycle = 0; cycle < RESET_CYCLES; cycle++) {
            clock(0);
            clock(1);
        }
        top.rst = 0;
    }

    void clock(bool level) {
        top.clk = level;
        top.eval();
    }

    void drive() {
        registers.drive(top, context);
        reads.drive(top, context);
        writes.drive(top, context, memory);
        receiver.drive(top, context);
        transmitter.drive(top, context);
    }

    void sample() {
        registers.sample(top, context);
        receiver.sample(top, context);
        writes.sample(top, context);
        reads.sample(top, context, memory);
        if (context.observed) sample_trace();
        transmitter.sample(top, context);
        context.wake |= top.irq && !irq;
        irq = top.irq;
    }

    void sample_trace() {
        const uint32_t* words = top.trace_events.data();
        for (unsigned bit : TRACE_VALID_BITS)
            if (words[bit / 32] >> bit % 32 & 1) return context.report(Event::TRACE, 0, 0, words, sizeof top.trace_events);
    }
};

struct Harness {
    Settings settings;
    VerilatedContext verilator;
    std::vector<std::unique_ptr<Node>> nodes;
    uint64_t cycle = 0;
    bool wake = false;
    Bytes log, handed_over;
    std::string error;  // After a violation nothing runs again.

#if VM_TRACE
    std::unique_ptr<VerilatedFstC> waves;

    // Inputs are shown changing with the rising edge, as they would from registers.
    void dump() {
        for (bool level : {true, false}) {
            for (auto& node : nodes) node->clock(level);
            waves->dump(cycle * settings.cycle_ps + (level ? 0 : settings.cycle_ps / 2));
        }
    }
#endif

    // Two evaluations a cycle: one settles the new inputs, and one is the edge.
    void step() {
        for (auto& node : nodes) node->drive();
#if VM_TRACE
        if (waves) dump();
#endif
        for (auto& node : nodes) {
            node->clock(0);
            node->sample();
            node->clock(1);
        }
        cycle++;
    }

    template <class Going> void run(Going going) {
        wake = false;
        try {
            while (error.empty() && going()) step();
        } catch (const Violation& violation) {
            error = violation.what();
        }
    }
};

extern "C" {

Harness* harness_open(const Settings* settings) {
    auto harness = new Harness{*settings};
    harness->verilator.threads(1);
    harness->verilator.traceEverOn(VM_TRACE);
    return harness;
}

void harness_close(Harness* harness) {
    Verilated::threadContextp(&harness->verilator);
#if VM_TRACE
    harness->waves.reset();
#endif
    for (auto& node : harness->nodes) node->top.final();
    delete harness;
}

Node* harness_add(Harness* harness, uint64_t gather, uint64_t observed) {
    uint32_t number = harness->nodes.size();
    std::mt19937_64 random(harness->settings.seed + number);
    Verilated::threadContextp(&harness->verilator);
    harness->verilator.randReset(harness->settings.random_start ? 2 : 0);
    harness->verilator.randSeed(1 + random() % 0x7FFFFFFE);
    Context context{harness->settings, harness->cycle, harness->log, harness->wake, number, bool(observed), random};
    std::string name = "node" + std::to_string(number);
    harness->nodes.push_back(std::make_unique<Node>(context, &harness->verilator, name.c_str()));
    harness->nodes.back()->memory.gather = gather;
    return harness->nodes.back().get();
}

// Starts a file with every node so far, and ends the one before it.
void harness_record(Harness* harness, const char* path) {
#if VM_TRACE
    harness->waves.reset();
    harness->waves = std::make_unique<VerilatedFstC>();
    harness->verilator.trace(harness->waves.get(), 99);
    harness->waves->open(path);
#endif
}

void harness_run(Harness* harness, uint64_t until) {
    harness->run([&] { return harness->cycle < until && !harness->wake; });
}

uint64_t harness_read(Harness* harness, Node* node, uint64_t address) {
    uint64_t deadline = harness->cycle + READ_PATIENCE;
    node->registers.start_read(address);
    harness->run([&] {
        node->context.require(harness->cycle < deadline, "s_axil", "has stopped answering");
        return node->registers.reading();
    });
    return node->registers.read_value();
}

// The state after a run. The log is valid until the next call.
struct Status {
    uint64_t cycle, log_size;
    const uint8_t* log;
    const char* error;
};

void harness_status(Harness* harness, Status* status) {
    harness->handed_over.clear();
    harness->handed_over.swap(harness->log);
    *status = {harness->cycle, harness->handed_over.size(), harness->handed_over.data(), harness->error.c_str()};
}

void node_write(Node* node, uint64_t address, uint64_t value) { node->registers.write(address, value); }
uint64_t node_irq(Node* node) { return node->top.irq; }
uint64_t node_writes(Node* node) { return node->memory.writes; }
uint64_t node_watched_writes(Node* node) { return node->memory.watched_writes; }

void node_receive(Node* node, const uint8_t* data, uint64_t size, uint64_t bad) {
    node->receiver.inject(Bytes(data, data + size), bad);
}

void node_route(Node* node, Node* peer, uint64_t delay, uint64_t report) {
    node->transmitter.route = {peer ? &peer->receiver : nullptr, delay, bool(report)};
}

void node_map(Node* node, uint64_t low, uint64_t start, uint64_t end, uint64_t high, uint8_t* data,
              uint64_t writable, uint64_t watched) {
    node->memory.mappings[low] = {start, end, high, data, bool(writable), bool(watched)};
}

void node_unmap(Node* node, uint64_t low) { node->memory.mappings.erase(low); }

void node_fail(Node* node, uint64_t start, uint64_t end, uint64_t reads, uint64_t writes) {
    node->memory.failures.push_back({start, end, bool(reads), bool(writes)});
}

void node_landed(Node* node, uint64_t low, uint64_t* result) {
    const Memory::Mapping& mapping = node->memory.mappings[low];
    result[0] = mapping.landed_cycle;
    result[1] = mapping.landed_bytes;
}

void node_heal(Node* node) { node->memory.failures.clear(); }
}
